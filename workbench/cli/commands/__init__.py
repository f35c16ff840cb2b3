"""The commands, a file for each subject. `registry.py` lists them."""
