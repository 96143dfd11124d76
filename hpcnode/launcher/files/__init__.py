"""An attempt's own files: its kept output, its result and its scratch folder."""
