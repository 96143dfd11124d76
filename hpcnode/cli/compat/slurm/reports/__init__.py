"""The commands that report on use, shares, limits and reservations."""
