"""Reading text tables into numbers, and writing them back with each row's class."""

from bgmix.mixture.tables.table import Table, read_table

__all__ = ["Table", "read_table"]
