"""Plain records and errors that every package shares."""
