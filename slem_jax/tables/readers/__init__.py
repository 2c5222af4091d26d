"""Readers, which turn the bytes of a file into tables whose cells are not yet interpreted."""
