"""The limits that a job falls under, and the waiting jobs that they have parked."""
