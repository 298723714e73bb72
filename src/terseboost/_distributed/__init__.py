"""Synchronous data-parallel fitting on a Dask cluster, and lazy prediction."""
