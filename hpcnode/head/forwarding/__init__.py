"""Sharing work with other sites.

Deciding is pure, over `HeadState`: `routing` chooses a site, `sending` is the home site's part,
`hosting` the far site's, and `mail` carries their messages. `batch` and `inbox` are the two doors.
`service`, `dialling`, `links` and `queues` do the I/O.
"""
