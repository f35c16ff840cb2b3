"""The release number, read by the build and reported by `status`."""

__version__ = "0.2.0"
