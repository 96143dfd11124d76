"""The compute role: runs what the head leases to this node."""
