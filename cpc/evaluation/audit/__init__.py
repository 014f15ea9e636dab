"""Checks that a model cannot cheat at CPC, and that its features do not depend on how it is run."""
