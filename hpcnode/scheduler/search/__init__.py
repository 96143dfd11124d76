"""Finding where a job fits at a moment, within its limits and clear of reservations."""
