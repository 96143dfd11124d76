"""One function for each route. `portal.routes` lists them, and says how they are called."""
