"""The table of job options, and job files."""
