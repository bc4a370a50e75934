"""Who takes part in a benchmark."""

import pytest


def on_gpu(*values: object) -> object:
    return pytest.param(*values, marks=pytest.mark.gpu)


# path_fast's own entries, with the backend that each asks for.
OURS = {"path_fast": "auto", "path_fast, Triton alone": "triton"}
CONTENDERS = ["eager", on_gpu("baseline"), on_gpu("path_fast, Triton alone"), "path_fast"]
SAVINGS = "baseline with the savings"
