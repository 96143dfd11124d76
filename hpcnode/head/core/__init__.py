"""The head's state machine: no I/O, clock, randomness or `await`. `head.apply` is its one entry.

The folders take the events: `jobs` and `admin` those of users, `nodes` those of nodes, and
`scheduling` the end of a batch. The modules beside them hold the steps that they share.
A handler that refuses a request raises before it changes anything.
"""
