"""What is known of other sites, and which jobs may go there."""
