"""Heads that learn from tasks drawn from a prior, and then predict in one forward pass."""
