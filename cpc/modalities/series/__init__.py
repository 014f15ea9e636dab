"""Sensor signals from tables and arrays."""
