"""Jobs, tasks, nodes, terms and their validation. Imports nothing else of ours."""
