"""What administrators set: configuration, parameters, applications and default paths."""
