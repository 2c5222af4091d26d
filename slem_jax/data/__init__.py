"""Files, benchmarks and preprocessing."""
