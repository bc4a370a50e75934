"""Policies that decide for each puzzle how long to think, and what to guess where the Thinker stalls.

All of it is the model's own work. A guess is drawn from the Thinker's belief and enters as the token of a clue, and
only the Thinker's confidence ends a search. Nothing here knows a rule of the puzzle.
"""

from .batching import Found, Progress, run
from .rollouts import ClueTokens, Rollouts
from .searcher import Searcher, Settling
from .tree import Tree

__all__ = ["ClueTokens", "Found", "Progress", "Rollouts", "Searcher", "Settling", "Tree", "run"]
