"""Processes and connections inside a running attempt: steps, MPI worlds and tunnels."""
