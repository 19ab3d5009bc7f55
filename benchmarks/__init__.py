"""Every speed figure in the docs. Run `python -m benchmarks --help` on a quiet machine."""
