"""What administrators have decided: the policy, the limits and the reservations."""
