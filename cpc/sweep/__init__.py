"""A grid of settings and seeds, trained and probed on every GPU."""
