"""The `aslant` command: a file for each subcommand, each a thin shell over the library.

The library is imported inside the functions, so that `--help` stays quick.
"""
