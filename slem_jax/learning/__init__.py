"""What all methods share: the protocol, `fit`, `predict` and calibration."""
