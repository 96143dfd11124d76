"""Other queuing systems as sites: `profile` says how to talk to one, and `polling` does so."""
