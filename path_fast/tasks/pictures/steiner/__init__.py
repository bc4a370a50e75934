"""Join the points by the shortest network, which may have junctions of its own."""

from ._task import Steiner

__all__ = ["Steiner"]
