"""The node's state machine: no I/O, clock or `await`."""
