"""A trained model's features for many items, beside those of its controls."""
