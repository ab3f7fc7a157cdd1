"""Rows of data: as a file has them, as the federation agrees on them, as a model takes them."""
