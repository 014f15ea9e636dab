"""The update, the training loop and the run folder."""
