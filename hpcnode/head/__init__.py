"""The head role: admission, the queue, allocation and results."""
