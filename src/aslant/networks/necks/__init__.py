"""Necks: backbone stages in, a pyramid of one width out."""
