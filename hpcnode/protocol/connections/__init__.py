"""Links, the one RPC connection, and the one way to dial a head."""
