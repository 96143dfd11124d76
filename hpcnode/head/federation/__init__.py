"""The I/O of sharing work with other sites. `forwarding` makes the decisions."""
