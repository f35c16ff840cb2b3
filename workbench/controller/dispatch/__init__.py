"""Effects out to hosts, and reports back."""
