"""Pixels from files and arrays."""
