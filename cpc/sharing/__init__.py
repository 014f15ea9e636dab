"""Models on their way to other people and programs, and from them."""
