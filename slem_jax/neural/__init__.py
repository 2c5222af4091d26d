"""Networks: `Head` for your own, `NeuralSLEM`, and minibatch training."""
