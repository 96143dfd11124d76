"""The head's state, by owner, and the records in which it is stored. Only the core changes it."""
