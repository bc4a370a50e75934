"""ARC-AGI: its JSON files, TRM's augmentations, and the vote over them."""

from ._files import has_arc_files
from ._task import Arc

__all__ = ["Arc", "has_arc_files"]
