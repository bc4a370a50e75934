"""Marking a model, with intervals."""

from .answers import Answerer, Candidates, Trajectory
from .marking import CHECKED, evaluate, grouped, over_tries
from .statistics import Estimate, difference, estimate, profiles, reported, summarise

__all__ = [
    "CHECKED",
    "Answerer",
    "Candidates",
    "Estimate",
    "Trajectory",
    "difference",
    "estimate",
    "evaluate",
    "grouped",
    "over_tries",
    "profiles",
    "reported",
    "summarise",
]
