"""Many recordings on many processes or machines, with Dask."""
