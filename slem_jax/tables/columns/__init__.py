"""The types of column. Each is learned from cells, reads cells, and codes them as numbers."""
