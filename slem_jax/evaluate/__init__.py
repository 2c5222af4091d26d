"""Folds, cross-validation, sweeps, comparisons and the importance of columns."""
