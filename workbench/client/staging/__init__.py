"""From a command and its files to a request and an upload."""
