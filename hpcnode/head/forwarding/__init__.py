"""Sharing work with other sites: the pure part, which is a client of the core.

At home, `routing` chooses a site, `sending` hands the job over and `mirroring` follows it. At the
far site, `hosting` takes it in and `reporting` tells of it; `queue_jobs` plays that part for
another queuing system. `outbox` and `inbox` carry the messages, over what `linking` sets up.
`batch` runs at the end of each batch. The I/O is in `federation`.
"""
