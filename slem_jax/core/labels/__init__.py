"""The label space: its targets and classes, their names, their rules and their groups."""
