"""The certificate authority, tokens, sealing and passwords."""
