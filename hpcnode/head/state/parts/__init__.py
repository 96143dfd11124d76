"""The parts of the state. Each owns its indexes and its stored tables."""
