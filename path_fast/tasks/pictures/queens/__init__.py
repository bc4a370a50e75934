"""Queens: one in each row, column and coloured region, and no two of them touching."""

from ._task import Queens

__all__ = ["Queens"]
