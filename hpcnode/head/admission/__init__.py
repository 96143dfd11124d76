"""What may enter the queue, and what may start."""
