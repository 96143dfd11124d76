"""Python function calls on the cluster: a job for each, or warm workers inside one job."""
