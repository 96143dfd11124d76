"""The head's state machine: no I/O, clock, randomness or `await`.

The shell sets `state.now`, calls one of these functions for each event, and ends a batch with
`cycle.finish_batch`. That gives the rows to commit and what to say once they are on disk.
A function that refuses a request raises before it changes anything.
"""
