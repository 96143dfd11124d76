"""What is done at the end of a batch: jobs advance, the queue is planned, and slots are filled."""
