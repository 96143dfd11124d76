"""The node's GPUs: finding them, watching them, and keeping tasks to their own."""
