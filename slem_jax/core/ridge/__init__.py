"""This package holds the kernels, and ridge solvers that factor the rows once for many targets."""
