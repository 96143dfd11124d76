"""The node's connections: to the head, and from the commands inside its tasks."""
