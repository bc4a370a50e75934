"""Rules that `pictures-mini` has to learn from pictures alone."""
