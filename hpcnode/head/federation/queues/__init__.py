"""Other queuing systems as sites: `profile` says how to talk to one, and `driver` does so."""
