"""Tasks whose puzzles and answers are rows of tokens."""
