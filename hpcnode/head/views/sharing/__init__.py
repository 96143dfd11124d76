"""What users have used: for fair share, and for the hours that limits count."""
