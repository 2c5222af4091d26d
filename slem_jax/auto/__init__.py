"""This package holds `AutoSLEM` and the learners that it combines."""
