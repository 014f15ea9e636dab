"""Images, as grids of patches."""
