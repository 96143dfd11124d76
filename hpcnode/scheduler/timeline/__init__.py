"""Reservations and maintenance on the timeline of availability, and what they leave for a job.

Every search of the nodes is made for a moment: now, or a start that may be promised. So the
promise to the head job lies on the same timeline, and falls into none of these periods.
"""
