"""This package reads tables, types their columns, and codes them as arrays for the methods."""
