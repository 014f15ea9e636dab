"""From a few labels to a predictor, and how far to trust it."""
