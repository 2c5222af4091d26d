"""Scores of predicted labels and probabilities. All of them trace."""
