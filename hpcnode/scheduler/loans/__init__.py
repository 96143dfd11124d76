"""What is idle may be borrowed by a job that agrees to give it back.

A pass sees what is lent as free (`borrowed`). A job that is given some of that gets a claim, and
starts when the pre-empted jobs are gone. What the pass leaves idle is then lent (`lending`).
"""
