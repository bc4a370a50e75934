"""What the models solve, and at what cost."""
