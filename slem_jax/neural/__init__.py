"""This package holds `Head`, which ends your own network, and `NeuralSLEM`, which trains one."""
