import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scoring import examples, rngs, scores

from path_fast.tasks.pictures._points import as_points, drawn
from path_fast.tasks.pictures.polygon import Polygon
from path_fast.tasks.pictures.polygon._search import area, polygons
from path_fast.tasks.pictures.square import Square
from path_fast.tasks.pictures.steiner import Steiner
from path_fast.tasks.pictures.steiner._search import junctions, length, spanning_edges


def is_simple(points, order):
    def parts(a, b, c, d):
        return math.prod(((points[end] - points[a]) / (points[b] - points[a])).imag for end in (c, d)) < 0

    edges = itertools.combinations(itertools.pairwise([*order, order[0]]), 2)
    return not any(len({*e, *f}) == 4 and parts(*e, *f) and parts(*f, *e) for e, f in edges)


@examples(8)
@given(st.integers(4, 7), rngs)
def test_the_reference_polygon_is_the_largest_of_all(count, rng):
    facts = Polygon(points=[(count, count)]).make("train", 0, rng)
    points = as_points(facts["points"])
    simple = [(0, *rest) for rest in itertools.permutations(range(1, count)) if is_simple(points, (0, *rest))]
    assert area(points, facts["order"]) == max(area(points, order) for order in simple)
    assert 2 * len(list(polygons(points, itertools.combinations(range(count), 2)))) == len(simple)


@examples(10)
@given(st.integers(0, 1), rngs)
def test_the_polygon_judge_passes_the_reference_and_fails_one_swap(number, rng):
    facts = (task := Polygon()).make("test", number, rng)
    points, order = as_points(facts["points"]), facts["order"]
    assert sorted(order) == list(range(len(points)))
    assert is_simple(points, order)
    assert scores(task, facts) == {"puzzle_accuracy": True, "valid": True, "area_ratio": 1, "optimal": 1}
    swaps = [[*order[:n], order[n + 1], order[n], *order[n + 2 :]] for n in range(len(order) - 1)]
    assert not scores(task, facts, order=min(swaps, key=lambda swap: area(points, swap)))["puzzle_accuracy"]


def test_a_smaller_polygon_is_valid_and_a_crossed_or_partial_one_is_not():
    facts = {"points": [[10, 10], [110, 10], [110, 110], [10, 110], [60, 30]], "order": [0, 4, 1, 2, 3]}
    smaller = scores(Polygon(), facts, order=[0, 1, 2, 4, 3])
    assert smaller == {"puzzle_accuracy": False, "valid": True, "area_ratio": 6000 / 9000, "optimal": 0}
    for order in ([0, 4, 1, 3, 2], [0, 1, 2, 3]):
        assert not scores(Polygon(), facts, order=order)["valid"]
    assert not Polygon().judge(facts, Image.new("L", (128, 128), "white"))["valid"]


@pytest.mark.parametrize(
    ("points", "shortest"),
    [
        ([0, 1, 0.5 + 0.75**0.5 * 1j], 3**0.5),
        ([0, 1, 1j, 1 + 1j], 1 + 3**0.5),
        ([0, 1, 2, 1j, 1 + 1j, 2 + 1j], math.hypot(3 * (1 + 0.75**0.5) - 1, 0.5)),  # Chung and Graham's ladder
        ([0, 1, 2 + 0.1j], 1 + abs(1 + 0.1j)),
    ],
)
def test_known_shortest_networks(points, shortest):
    dots = np.append(points, junctions(np.array(points)))
    assert length(dots, spanning_edges(dots)) == pytest.approx(shortest, rel=1e-9)


def topologies(count):
    """Of full trees, as edges. Junctions have negative numbers."""
    if count == 3:
        return [[(0, -1), (1, -1), (2, -1)]]
    new = 2 - count
    smaller = ((edges, a, b) for edges in topologies(count - 1) for a, b in edges)
    return [[*({*edges} - {(a, b)}), (a, new), (b, new), (count - 1, new)] for edges, a, b in smaller]


@examples(5)
@given(rngs)
def test_no_topology_has_a_shorter_network(rng):
    points = as_points(Steiner().scattered(6, rng))
    incidence = np.diff(np.eye(10)[topologies(6)], axis=2)[:, :, 0]
    fixed, free, lengths = incidence[:, :, :6] @ points[:, None], incidence[:, :, 6:], np.ones((105, 9, 1))
    for _ in range(200):  # Smith's iteration, on all 105 at once
        weighted = (free / (lengths + 1e-7)).mT
        lengths = abs(fixed - free @ np.linalg.solve(weighted @ free, weighted @ fixed))
    dots = np.append(points, junctions(points))
    assert length(dots, spanning_edges(dots)) == pytest.approx(lengths.sum(1).min(), abs=0.1)  # pixels


@examples(6)
@given(rngs)
def test_the_steiner_judge_passes_the_reference_and_fails_an_edge_less_or_more(rng):
    facts = (task := Steiner(points=[(8, 12)])).make("train", 0, rng)
    points, dots, edges = as_points(facts["points"]), as_points(facts["points"] + facts["junctions"]), facts["edges"]
    assert len(edges) == len(dots) - 1
    plain = spanning_edges(points)
    gain = length(points, plain) / length(dots, edges)
    assert 1 < gain < 2 / 3**0.5
    assert scores(task, facts) == {"puzzle_accuracy": True, "valid": True, "length_ratio": pytest.approx(1)}
    longer = task.judge(facts, drawn(128, points, plain))
    assert longer == {"puzzle_accuracy": False, "valid": True, "length_ratio": pytest.approx(gain)}
    assert not scores(task, facts, edges=sorted(edges, key=lambda edge: length(dots, [edge]))[:-1])["valid"]
    chord = max(itertools.combinations(range(len(dots)), 2), key=lambda edge: length(dots, [edge]))
    assert not scores(task, facts, edges=[*edges, chord])["valid"]


@examples(15)
@given(rngs)
def test_a_square_lies_on_its_curve_and_fails_when_shrunk(rng):
    facts = (task := Square()).make("train", 0, rng)
    curve, corners = (np.array(facts[name]) @ [1, 1j] for name in ("curve", "corners"))
    assert 0 <= np.min(facts["curve"]) <= np.max(facts["curve"]) <= 127
    assert abs(corners[:, None] - curve).min(1).max() < 0.6  # a circle has a sample every 1.04 pixels
    assert corners - corners.mean() == pytest.approx((corners[0] - corners.mean()) * 1j ** np.arange(4), abs=0.02)
    true = scores(task, facts)
    assert true["puzzle_accuracy"]
    assert true["squareness"] > 0.93
    assert true["alignment"] >= -1
    shrunk = corners.mean() + 0.6 * (corners - corners.mean())
    assert not scores(task, facts, corners=np.column_stack([shrunk.real, shrunk.imag]))["puzzle_accuracy"]


def test_squareness_and_alignment_are_the_papers():
    facts, picture = {"curve": [[10, 10], [110, 10], [110, 70], [10, 70]]}, Image.new("L", (128, 128), "white")
    assert math.isnan(Square().judge(facts, picture)["alignment"])
    ImageDraw.Draw(picture).rectangle((13, 15, 107, 62), "black")
    assert Square().judge(facts, picture) == pytest.approx(
        {"puzzle_accuracy": False, "squareness": math.exp(-2), "alignment": -3}
    )
