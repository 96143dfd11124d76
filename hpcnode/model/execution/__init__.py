"""What a task meets on its node: its environment, paths, files and batch log."""
