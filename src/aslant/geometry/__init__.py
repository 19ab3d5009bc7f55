"""Rotated boxes and quadrilaterals: arrays in, arrays out."""
