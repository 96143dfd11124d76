"""Why a job waits, or can never start, in words."""
