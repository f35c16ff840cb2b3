"""The release number, read by the build and reported by `status`."""

__version__ = "0.1.0"
