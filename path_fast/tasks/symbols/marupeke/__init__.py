"""Marupeke: fill the empty cells with O and X so that no three equal marks are neighbours in any line."""

from ._task import Marupeke

__all__ = ["Marupeke"]
