"""`hpcnode manager`: jobs, nodes and settings, in Textual."""
