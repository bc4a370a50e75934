"""What the property tests of the tasks share."""

import random

import hypothesis
from hypothesis import strategies as st
from PIL import Image

FULL_SCORES = {"puzzle_accuracy": True, "cell_accuracy": 1, "coverage": 1, "violation": 0, "pass": 1, "exact": True}
rngs = st.integers(0, 2**32).map(random.Random)


def examples(count):
    return hypothesis.settings(max_examples=count, deadline=None, database=None, derandomize=True)


def scores(task, facts, **changes):
    """Of the solution that is drawn from changed facts, at the size at which a model would paint it."""
    return task.judge(facts, task.draw(facts | changes)[1].resize((task.pixels,) * 2, Image.BICUBIC))
