"""How reservations bear on jobs that wait or run."""
