"""Search: where the Thinker stalls, it guesses at a doubtful token and thinks again.

All of it is the model's own work. A guess is drawn from the Thinker's belief and enters as the token of a clue, and
only the Thinker's confidence ends a search. Nothing here knows a rule of the puzzle.
"""

from .batching import Found, run
from .readouts import by_halting, by_softmax
from .rollouts import ClueTokens, Rollouts
from .searcher import Glimpse, Limits, Searcher
from .tree import Tree

__all__ = [
    "ClueTokens",
    "Found",
    "Glimpse",
    "Limits",
    "Rollouts",
    "Searcher",
    "Tree",
    "by_halting",
    "by_softmax",
    "run",
]
