"""Reproductions, comparisons and benchmarks. Run each from the repository root with `-m`."""
