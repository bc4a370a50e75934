"""What reached a model in training, besides pictures. Results are only comparable beside this."""

from typing import Any

_PAINTING = ("painter-thinker", "grid-thinker", "diffusion")
SYMBOLS, STRUCTURE = "symbols", "the puzzle's structure"
UNKNOWN = "whatever its first weights had been"  # which came without a record


def told_by(recipe: dict[str, Any]) -> set[str]:
    model, objectives = recipe["model"], {stage["objective"].get("kind") for stage in recipe["stages"].values()}
    has_labels = "labels" in objectives or ("guesses" in objectives and model.get("kind") != "grid-thinker")
    has_structure = model.get("positions") in ("regions", "heads") or model.get("tied") or model.get("known_groups")
    given = {SYMBOLS: has_labels or model.get("kind") not in _PAINTING, STRUCTURE: has_structure}
    return {name for name, is_given in given.items() if is_given}


def in_words(told: set[str] | None) -> str:
    if told is None:
        return "no record of its training"
    return f"told {' and '.join(sorted(told))}" if told else "from pictures alone"
