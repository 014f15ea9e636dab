"""Front ends, encoders and context networks. catalogue.py lists them."""
