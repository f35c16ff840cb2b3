"""Runs on each host: starts, watches, signals and reports tasks. Standard library only, Python 3.8+."""
