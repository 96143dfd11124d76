"""Fencing a task's cards, and dealing them out among its steps."""
