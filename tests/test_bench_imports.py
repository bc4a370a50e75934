import importlib
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[1] / "bench"
FILES = sorted(BENCH.rglob("[a-z]*.py"))


@pytest.mark.parametrize("name", [".".join(file.relative_to(BENCH).with_suffix("").parts) for file in FILES])
def test_a_benchmark_still_imports(name):
    """Most of them need a GPU to run, so a name that moved would otherwise show only there."""
    found = vars(importlib.import_module(f"bench.{name}"))
    assert any(attribute.startswith("test_") for attribute in found) == (".test_" in name)
