"""Scoring by the DOTA protocol."""
