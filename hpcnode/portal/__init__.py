"""The portal: a web server that is a client of the head, and serves its API and pages."""
