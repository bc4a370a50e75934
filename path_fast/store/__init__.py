"""What is stored of a model: its record, the part of its recipe that it needs, and the one way to open it."""
