"""What administrators change: settings, templates, tokens, logins and the list of nodes."""
