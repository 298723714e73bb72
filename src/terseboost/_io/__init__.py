"""Readers that convert data files to typed Arrow tables."""
