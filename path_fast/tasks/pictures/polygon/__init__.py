"""Join all the points into the simple polygon of the largest area."""

from ._task import Polygon

__all__ = ["Polygon"]
