"""What the roles and clients say to each other, and how it is framed."""
