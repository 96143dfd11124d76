"""The running head: its engine, its dispatcher and its connections to nodes."""
