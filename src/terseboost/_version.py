"""The release, in a module that any other may import."""

__version__ = "0.6.0"
