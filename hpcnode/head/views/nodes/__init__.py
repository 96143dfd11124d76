"""What is known of nodes and their cards, and what nodes are told."""
