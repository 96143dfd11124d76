"""Other schedulers' command lines, translated onto ours."""
