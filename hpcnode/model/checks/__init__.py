"""What a job must keep to: validation, templates' limits, and advice on slips and sizes."""
