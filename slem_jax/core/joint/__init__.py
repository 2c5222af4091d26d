"""The joint distribution of each row's labels, and every question that it answers."""
