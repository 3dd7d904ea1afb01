"""Rows of numbers, in partitions that are summed on threads or on Dask."""
