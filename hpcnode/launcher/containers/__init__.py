"""Running an attempt in a container, under Apptainer or Podman."""
