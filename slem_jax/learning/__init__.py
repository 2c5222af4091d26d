"""What all methods share: the protocol, and the road from rows to a model and its answers."""
