"""Real services and faults for the tests and the benchmarks."""
