"""From a lease to the command, paths and variables that a shepherd starts."""
