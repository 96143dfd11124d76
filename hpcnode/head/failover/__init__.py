"""Which of two heads is active, and when it may speak. A pure state machine: see `machine`."""
