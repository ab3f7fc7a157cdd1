"""Runs on a Dask cluster whose workers share no folder with the caller."""
