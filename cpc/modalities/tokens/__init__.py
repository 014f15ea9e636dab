"""Text and events."""
