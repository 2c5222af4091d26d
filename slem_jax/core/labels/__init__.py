"""This package describes the label space: its targets, classes, names, rules and groups."""
