"""Reading files and words safely, with their places."""
