"""The requests with which a cluster is run."""
