"""The I/O of a head that has a standby, or is one. What it does, `failover` decides."""
