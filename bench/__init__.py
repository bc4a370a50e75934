"""Benchmarks (`pytest bench/ --benchmark-only`), and the scripts that tune kernels and measure accuracy."""
