"""Tables in memory, chunk functions and Dask frames, as blocks of rows that reduce to moments."""
