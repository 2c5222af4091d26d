"""This package holds the joint distribution of each row's labels, and answers questions on it."""
