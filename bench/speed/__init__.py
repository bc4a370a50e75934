"""Latency, beside the strongest baselines."""
