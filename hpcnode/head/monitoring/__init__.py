"""What watchers see: the live screens' snapshot, and the metrics."""
