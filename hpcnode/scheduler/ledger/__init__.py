"""What is in use under each limit, and how much more a job may take."""
