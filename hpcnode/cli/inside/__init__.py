"""Ways into a running job: ports, SSH and notebooks."""
