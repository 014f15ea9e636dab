"""Stretches and images that are unlike normal data."""
