"""Speed on a CPU, beside the fastest peers."""
