"""The release of canon."""

__version__ = "0.2.0"
