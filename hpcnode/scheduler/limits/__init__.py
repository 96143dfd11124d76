"""What limits do to a pass: who steps aside, who shrinks, and the words for it."""
