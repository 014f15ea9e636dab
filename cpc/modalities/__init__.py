"""One folder for each kind of input, and what the folders share. table.py lists them."""
