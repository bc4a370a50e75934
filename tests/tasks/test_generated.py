import json
import math
import multiprocessing
import sys

import manual
import numpy as np
import pytest
import torch

from path_fast.evaluation import grouped, over_tries, summarise
from path_fast.tasks import Data, DataError, Exam, _cache, generated, pairs
from path_fast.tasks.pictures.maze import Maze

TINY = {"shapes": ["square"], "sizes": [5], "pixels": 16}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path))
    for module in (pairs, generated):
        monkeypatch.setattr(module, "BLOCK", 2)
    return tmp_path


def test_a_pool_fills_the_cache_with_what_one_process_would_make(cache, monkeypatch):
    task = Maze(**TINY, test_size=5)
    monkeypatch.setattr(_cache, "cores", lambda: 2)
    fork = multiprocessing.get_context("fork")  # a fork server would take seconds to import PyTorch
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: fork)
    exam = task.exam(Data(), "test")
    made = torch.tensor(np.array([pair.pictures for pair in task.generate("test", range(5))])) / 255
    assert torch.equal(torch.stack([*map(exam.puzzle, range(5))]), made[:, 0])
    assert len(made.unique(dim=0)) == 5

    monkeypatch.setattr(_cache, "_write", lambda *_: pytest.fail("a cached block was generated again"))
    assert torch.equal(task.exam(Data(), "test").puzzle(4), made[4, 0])


def test_the_cache_follows_the_settings_and_names_a_damaged_file(cache):
    for pixels in (16, 24):
        assert Maze(**TINY | {"pixels": pixels}, test_size=2).exam(Data(), "test").puzzle(0).shape[1] == pixels
    for file in cache.glob("v1/*/test-0-2.npz"):
        file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(DataError, match=r"test-0-2\.npz is damaged"):
        Maze(**TINY, test_size=2).exam(Data(), "test").puzzle(0)


def test_too_many_examples_are_refused_before_any_is_generated(cache):
    with pytest.raises(DataError, match=r"10,000,000,000 pairs take 15360\.0 GB"):
        Maze(**TINY, train_size=10**10).examples(Data(), torch.device("cpu"))
    assert not list(cache.iterdir())


def test_tries_and_groups():
    exam = Exam("", 3, None, None, lambda number: {"size": ["10", "9", "10"][number]}, best={"ratio": "min"})
    first = {"puzzle_accuracy": [True, False, False], "pass": [1.0, 0.5, 0], "ratio": [1.5, math.nan, math.nan]}
    second = {"puzzle_accuracy": [False, True, False], "pass": [0.0, 1, 0], "ratio": [1.25, 2, math.nan]}
    tries = [{name: torch.tensor(values) for name, values in marks.items()} for marks in (first, second)]
    both = summarise(over_tries(exam, tries))
    assert [both[f"{name}@2"].value for name in first] == pytest.approx([2 / 3, 1.25 / 3, 1.625])
    assert both["ratio@2"].high == pytest.approx(1.625 + 1.96 * 0.375)
    by_size = grouped(exam, tries[0])["size"]
    assert [(size, marks["pass"].tolist()) for size, marks in by_size.items()] == [("9", [0.5]), ("10", [1, 0])]


def test_the_example_of_the_docs(tmp_path, monkeypatch):
    section = ("tasks.md", "Add your own task")
    (tmp_path / "latin.py").write_text(manual.code(*section, "python"))
    (tmp_path / "latin.toml").write_text(manual.code(*section, "toml"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert {"clues_kept", "puzzle_accuracy@2"} < set(json.loads(manual.follow(*section)[-1])["metrics"])

    task = sys.modules.pop("latin").Latin()
    facts = task.generate("test", range(1))[0].facts
    assert [task.judge(facts, picture)["puzzle_accuracy"] for picture in task.draw(facts)] == [False, True]
