"""What a job must keep to: validation, warnings about slips, and templates' limits."""
