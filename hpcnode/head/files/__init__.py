"""The head's store of staged files: inputs until their job has ended, outputs until delivered."""
