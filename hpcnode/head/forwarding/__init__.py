"""Sharing work with other sites: the pure part, which is a client of the core.

`routing` chooses a site. `sending` is the home site's part and `hosting` the far site's; `outbox`
and `inbox` carry their messages over what `linking` sets up. `queue_jobs` plays the far site for
another queuing system, and `batch` runs at the end of each batch. `federation` does the I/O.
"""
