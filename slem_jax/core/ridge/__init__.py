"""Ridge regression: the kernels, and the solvers that factor the rows once for many targets."""
