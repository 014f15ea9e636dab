"""Tables of measurements or text, as people save them."""
