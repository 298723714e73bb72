"""Exporting a model as C99."""
