"""An attempt's files: those that are staged in and out, and a batch job's log."""
