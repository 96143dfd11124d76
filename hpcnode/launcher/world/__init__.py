"""Joins steps into one MPI world, whichever library their programs turn out to use.

A shepherd only listens. When a rank calls, its client starts a server on that node as one more
step, whose streams carry what the nodes tell each other. So other programs pay for two sockets.
"""
