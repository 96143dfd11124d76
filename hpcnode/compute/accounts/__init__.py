"""Virtual accounts: lending them to guests, and cleaning them in between."""
