"""What is found in pictures without labels, and a rule that is learned from them."""

import functools
import itertools
import json
import random

import numpy as np
import pytest
import torch
from commands import app
from PIL import Image, ImageDraw
from runs import CPU
from typer.testing import CliRunner

from bench.accuracy.rules import pictures, puzzles
from path_fast.tasks import Data, Layout, cells, sudoku
from path_fast.tasks.pairs import Pool
from path_fast.tasks.pictures.folder import Pictures
from path_fast.training.checkpoint import Checkpoint
from path_fast.training.recipe import load_recipe
from path_fast.training.survey import NoSymbolsError, Survey, cliques_in

LATIN = puzzles.Rule(4, 4).each_symbol(puzzles.lines(4), 1, 1)
BRIEF = ["reader.steps=150", "painter.steps=120", "adapter.steps=200", "thinker.steps=500"]


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def setting(*overrides):
    return [word for each in overrides for word in ("--set", each)]


@functools.cache
def made(name, count=400):
    return pictures.distinct(LATIN.puzzle if name == "latin" else getattr(puzzles, name), count)


def surveyed(name, symbols, count=400):
    side, edge = made(name, count)[0].side, pictures.MARGIN
    share = edge / (side * pictures.CELL + 2 * edge)
    task = Pictures(grid=side, pixels=12 * side, frame=(share, share, 1 - share, 1 - share))
    pairs = np.stack([task.fitted(*pictures.drawn(each, symbols)) for each in made(name, count)])
    return Survey.of(Pool(torch.from_numpy(pairs)), task.layout, CPU, None, count)


def purity(survey, solutions):
    truth, found = torch.as_tensor(solutions).flatten(), survey.roles.codes[:, 1].flatten()
    return sum(found[truth == each].bincount().max() for each in truth.unique()) / len(truth)


@pytest.mark.parametrize(
    ("name", "alphabet", "orbits", "grounds"),
    [
        ("scrambled", "123456", (0,) * 6, (1, 0)),
        ("marupeke", "OX■", (0, 0), (1, 1)),
        ("queens", "●", (0, 1), (6, 0)),
        ("jigsaw", "ABCDEF", (0,) * 6, (6, 0)),
        ("orchards", "●x", (0, 1), (8, 0)),
        ("non_consecutive", "123456", (0, 1, 2, 3, 4, 5), (1, 0)),
    ],
)
def test_symbols_grounds_and_symmetry_are_found(name, alphabet, orbits, grounds):
    survey = surveyed(name, pictures.printed(alphabet))
    assert (survey.orbits, (survey.roles.open_grounds, survey.roles.fixed_grounds)) == (orbits, grounds)
    assert purity(survey, [each.solution for each in made(name, 400)]) == 1
    assert torch.equal(survey.roles.codes[:, 0] == survey.blank, torch.tensor([p.clues for p in made(name, 400)]) < 0)


def test_counting_suggests_the_groups_of_a_scrambled_sudoku():
    solutions = torch.tensor([each.solution for each in made("scrambled", 1000)])
    assert [len(each) for each in cliques_in(solutions, 30)] == [6] * 18
    assert all((solutions[:, each].sort().values == torch.arange(6)).all() for each in cliques_in(solutions, 30))
    assert cliques_in(torch.randint(6, (400, 36)), 30) == []


def test_handwriting_is_sorted_though_a_clue_keeps_its_glyph():
    clues, solutions = (torch.tensor(each) + 1 for each in zip(*(p[1:3] for p in made("sudoku", 1500)), strict=True))
    glyphs = torch.stack(sudoku.load_glyphs())[solutions - 1, torch.randint(128, solutions.shape)][:, :, None, ::2, ::2]
    pairs = torch.stack([cells.join(glyphs * (clues > 0)[:, :, None, None, None]), cells.join(glyphs)], dim=1)
    survey = Survey.of(Pool(pairs), Layout(84, 1, 6), CPU, None, 1500)
    assert (survey.orbits, purity(survey, solutions) > 0.99) == ((0,) * 6, True)


def test_noise_is_no_grid_of_symbols_unless_their_number_is_given():
    pool = Pool(torch.randint(256, (120, 2, 1, 32, 32), dtype=torch.uint8))
    with pytest.raises(NoSymbolsError):
        Survey.of(pool, Layout(32, 1, 4), CPU, None, 120)
    assert Survey.of(pool, Layout(32, 1, 4), CPU, 3, 120).symbols == 3


def save(folder, pairs):
    for number, pair in enumerate(pairs):
        for name, picture in zip(("puzzle", "solution"), pair, strict=True):
            picture.save(folder / f"{name}_{number}.png")


@pytest.mark.parametrize(
    ("rows", "columns", "cell", "left", "top"), [(4, 4, 20, 0, 0), (7, 7, 13.5, 9, 30), (3, 10, 17, 4, 4)]
)
def test_the_grid_is_found_without_lines(tmp_path, rows, columns, cell, left, top):
    rng, size = random.Random(0), (round(2 * left + columns * cell), round(top + left + rows * cell))

    def drawn():
        pen = ImageDraw.Draw(picture := Image.new("L", size, 255))
        for row, column in itertools.product(range(rows), range(columns)):
            centre = (left + (column + 0.5) * cell - 0.5, top + (row + 0.5) * cell - 0.5)
            pen.regular_polygon((*centre, 0.35 * cell), rng.choice((3, 4, 20)), fill=rng.choice((0, 255)))
        return picture

    save(tmp_path, ((drawn(), drawn()) for _ in range(60)))
    found, side = Pictures(grid=0, pixels=0, channels=0).found_in(Data(tmp_path)), max(rows, columns)
    assert (found["grid"], found["channels"], found["pixels"] % side) == (side, 1, 0)
    edges = np.array(found["frame"]) * (*size, *size)
    assert edges == pytest.approx([left, top, left + side * cell, top + side * cell], abs=cell / 7)
    assert Pictures(grid=2, pixels=0).found_in(Data(tmp_path))["grid"] == 2


def test_the_walls_of_a_maze_are_no_grid_of_symbols(tmp_path):
    task = load_recipe("maze-mini", ["task.sizes=[12]"]).task
    drawn = (task.draw(task.make("train", number, random.Random(number))) for number in range(40))
    save(tmp_path, ([picture.reduce(2) for picture in pair] for pair in drawn))
    assert "grid" not in Pictures(grid=0, pixels=0).found_in(Data(tmp_path))


@pytest.mark.parametrize(("own", "size", "paper"), [((), (96, 24), "white"), (("task.pixels=44",), (44, 11), "black")])
def test_other_pictures_take_the_way_by_patches_and_it_says_so(tmp_path, own, size, paper):
    rng = random.Random(0)

    def drawn(*disc):
        for ground, fill in (("white", None), (paper, "pink")):
            ImageDraw.Draw(picture := Image.new("RGB", (40, 40), ground)).circle(disc[:2], disc[2], fill, "black")
            yield picture

    (folder := tmp_path / "data").mkdir()
    save(folder, (drawn(rng.uniform(8, 32), rng.uniform(8, 32), rng.uniform(4, 9)) for _ in range(60)))
    brief = setting(*(f"stages.{name}.steps=2" for name in ("painter", "adapter", "thinker")), "watch_puzzles=2")
    command = ["train", "pictures-mini", "--data", folder, "--out", tmp_path / "run", *brief, *setting(*own)]
    assert "no grid of symbols" in run(*command).stderr
    record = Checkpoint.load(tmp_path / "run").record
    assert (record.recipe["task"]["pixels"], record.recipe["task"]["grid"]) == size
    assert (record.recipe["stages"]["thinker"]["objective"]["kind"], record.position.total_steps) == ("patches", 6)
    assert record.recipe["model"]["paints_changes"] == record.recipe["model"]["puzzle_pixels"] == (paper == "white")
    assert "6 updates" in run(*command, "--resume").stderr


def test_a_puzzle_does_not_pass_for_its_faint_solution(tmp_path):
    save(tmp_path, [[Image.new("L", (16, 16), shade) for shade in (255, 220)]] * 2)
    exam = Pictures(pixels=16, grid=2).exam(Data(tmp_path), "test")
    marks = exam.mark(torch.tensor([0, 0]), torch.stack([exam.puzzle(0), exam.solution(0)]))
    assert marks["puzzle_accuracy"].tolist() == [False, True]


def test_blanks_are_found_though_a_wide_margin_looks_the_same():
    clues, solutions = (
        torch.tensor(each).view(-1, 4, 4) + 1 for each in zip(*(p[1:3] for p in made("latin")), strict=True)
    )
    grids = torch.nn.functional.pad(torch.stack([clues, solutions], dim=1), (0, 6, 0, 6))
    pairs = (60 * grids).byte().repeat_interleave(4, 2).repeat_interleave(4, 3)[:, :, None]
    survey = Survey.of(Pool(pairs), Layout(40, 1, 10), CPU, None, 400)
    assert (survey.orbits, len(survey.roles.margin), survey.blank) == ((0,) * 4, 84, 5)


@pytest.fixture(scope="module")
def latin(tmp_path_factory):
    pictures.write_folder(folder := tmp_path_factory.mktemp("latin"), LATIN.puzzle, pictures.shapes, 400, 40)
    return folder


class Judged(Pictures):
    def judge(self, facts, answer):
        return {"has_the_size": answer.size == facts["puzzle"].size == facts["solution"].size == (140, 140)}


def test_a_rule_is_learned_from_pictures_alone(latin, tmp_path):
    brief = setting(*(f"stages.{each}" for each in BRIEF), "task.pixels=32")
    said = run("train", "pictures-mini", "--data", latin, "--out", (out := tmp_path / "run"), *brief).stderr
    assert "4 × 4 cells, taken at 32 pixels in colour; 4 symbols, interchangeable" in said
    assert ("held-out" in said, "NOT learned" in said) == (True, False)
    assert all(Image.open(out / name).width > 100 for name in ("symbols.png", "groups.png"))
    assert "It learned which cells form groups" in (out / "model" / "README.md").read_text()

    marks = json.loads(run("eval", out, "--json", "--set", f"task.kind={__name__}:Judged").stdout)["metrics"]
    assert min(marks[name]["value"] for name in ("puzzle_accuracy", "read_alike")) >= 0.9
    assert marks["has_the_size"]["value"] == 1

    run("paint", out, latin / "test/puzzles/400.png", "--out", tmp_path / "answers")
    painted, true = (
        np.asarray(Image.open(each / "400.png"), float) for each in (tmp_path / "answers", latin / "test/solutions")
    )
    assert np.abs(painted - true)[22::32, 22::32].max() < 64  # the cells' centres


def test_known_groups_stay_and_a_run_that_has_not_learned_says_so(latin, tmp_path):
    groups = [[*line] for line in puzzles.lines(4)]
    brief = setting(*(f"stages.{each.split('=')[0]}=3" for each in BRIEF), "task.pixels=32", "watch_puzzles=4")
    command = ["train", "pictures-mini", "--data", latin, "--out", tmp_path / "run", *brief]
    assert "names the cell 16" in run(*command, "--set", "model.known_groups=[[0, 16]]", status=2).stderr
    assert (
        "NOT learned" in run(*command, "--set", f"model.known_groups={groups}", "--set", "model.hidden_size=70").stderr
    )
    run(*command, "--resume")
    assert "was 70, and is now 71" in run(*command, "--resume", "--set", "model.hidden_size=71", status=2).stderr
    table = Checkpoint.load(tmp_path / "run").network["thinker.L_level.table"]
    assert table.tolist() == [[float(cell in group) for cell in range(16)] for group in groups]
    assert "It was told which cells form groups" in (tmp_path / "run/model/README.md").read_text()
