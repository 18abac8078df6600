"""The solver benchmarks that `benches/run` runs."""
