"""Scoring a model, with intervals."""

from .answers import Answerer, Attempts, Candidates, Hints, Trajectory
from .scoring import CHECKED, evaluate, grouped, over_tries, report
from .statistics import Estimate, difference, estimate, profiles, reported, summarise

__all__ = [
    "CHECKED",
    "Answerer",
    "Attempts",
    "Candidates",
    "Estimate",
    "Hints",
    "Trajectory",
    "difference",
    "estimate",
    "evaluate",
    "grouped",
    "over_tries",
    "profiles",
    "report",
    "reported",
    "summarise",
]
