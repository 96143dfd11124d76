"""One function for each request. Every module here is loaded, and registers its own."""
