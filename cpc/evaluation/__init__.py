"""How good features are: the probe with its controls and verdict, units, ABX and the audit."""
