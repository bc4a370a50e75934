"""Runs that were stored under earlier names, or with objectives which the objective "cells" has since replaced."""

import re
from typing import Any

from torch import Tensor

_RETIRED = ("sketches", "pairs", "clues", "clusters")


def current_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Each such stage becomes one of "cells". The sketches only led up to the next stage, and are skipped."""
    stages = dict(stored["stages"])
    for name, kind in retired_stages(stored).items():
        stages[name] = stages[name] | {"objective": {"kind": "cells"}} | ({"steps": 0} if kind == "sketches" else {})
    return stored | {"stages": stages}


def retired_stages(stored: dict[str, Any]) -> dict[str, str]:
    objectives = {name: stage.get("objective") for name, stage in stored["stages"].items() if isinstance(stage, dict)}
    return {
        name: each["kind"]
        for name, each in objectives.items()
        if isinstance(each, dict) and each.get("kind") in _RETIRED
    }


def current_weights(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: each for name, each in stored.items() if not name.startswith(("coder.sketcher.", "coder.centres"))}


def current_step_state(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    return {re.sub(r"^lesson\.", "trainer.", name): each for name, each in stored.items()}
