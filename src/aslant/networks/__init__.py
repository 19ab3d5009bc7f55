"""Detectors as backbone x refiner x neck x head. Needs torch."""
