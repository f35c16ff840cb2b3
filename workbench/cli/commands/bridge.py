"""The command that `--connect` runs on the controller's machine."""

from workbench.client.connection.bridge import serve_bridge


def bridge() -> None:
    """Join standard input and output to the controller's socket, for `workbench --connect`."""
    serve_bridge()
