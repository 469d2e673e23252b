"""Data too large for memory: a function of chunks, or a Dask frame."""
