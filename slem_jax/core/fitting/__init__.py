"""What all methods share: their protocol, the road from rows to a model, and calibration."""
