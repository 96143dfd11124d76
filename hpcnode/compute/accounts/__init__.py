"""Virtual accounts: lending them to guests, and wiping them in between."""
