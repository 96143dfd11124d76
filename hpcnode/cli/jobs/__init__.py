"""The commands that submit, watch and steer jobs."""
