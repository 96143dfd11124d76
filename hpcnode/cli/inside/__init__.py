"""Interactive jobs, and the ways into a running one: commands, ports, SSH and notebooks."""
