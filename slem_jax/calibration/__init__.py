"""What is learned from held-out rows: probabilities, dependence between labels, and sets."""
