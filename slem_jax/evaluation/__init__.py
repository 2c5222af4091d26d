"""Folds, cross-validation, sweeps and comparisons."""
