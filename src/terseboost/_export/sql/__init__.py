"""Exporting a model as a single SQL SELECT statement."""
