"""Scores of predicted labels and of probabilities."""
