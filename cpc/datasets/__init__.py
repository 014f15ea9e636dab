"""Public data sets: find or download one, and write its manifest."""
