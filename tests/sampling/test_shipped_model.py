import pytest
import torch
from safetensors.torch import load_file
from support import BACKENDS

import path_fast
from path_fast.engine.self_check import relative_error
from path_fast.reference import painter
from path_fast.tasks import Data, sudoku


@pytest.fixture(scope="module")
def pipe():
    return path_fast.load_pipeline("cpu", name="sudoku-path").run_on(precision="fp32")


@torch.no_grad()
@pytest.mark.slow
def test_every_part_reproduces_the_recorded_outputs(pipe, shared):
    expected = load_file(shared / "weights" / "sudoku" / "expected.safetensors")
    encoder, x_t, t = pipe.steering.encoder, expected["x_t"], expected["t"]
    first, blank = pipe.thinker(expected["c"], n_sup=1), torch.zeros_like(x_t)
    # The Thinker's weights are exact; the other parts were rounded to fp16.
    assert relative_error(first.logits, expected["logits_1"]) < 1e-5
    assert relative_error(encoder(expected["puzzle"], x_t, t), expected["c"]) < 5e-4
    assert relative_error(pipe.thinker(encoder(blank, blank, t)).logits, expected["null_logits_16"]) < 5e-4
    picture = painter.paint(pipe.painter, pipe.steering.adapter, expected["logits_16"], x_t, t)
    assert relative_error(picture, expected["x0_steered"]) < 5e-4


def test_flops_follow_the_authors_count(pipe):
    assert pipe.flops("standard").authors == pytest.approx(16.08e12, rel=1e-3)
    assert pipe.flops("efficient").authors == pytest.approx(13.71e12, rel=1e-3)
    assert pipe.flops("standard", batch=256).executed == pytest.approx(8.25e12, rel=1e-3)


LEAST = {"sudoku-search": 1, "sudoku-path": 0.75, "sudoku-mini": 0.75, "marupeke-mini": 0.5}
LEAST |= {"sudoku-small": 0.75, "maze-mini": 0.75, "maze-small": 0.75, "queens-mini": 0.75}


@pytest.mark.parametrize(("name", "least"), LEAST.items())
def test_each_shipped_reasoner_solves_fresh_puzzles_on_the_cpu_engine(name, least):
    solver = path_fast.load(name, "cpu", backend="cpu")
    solver.trained.data = Data(synthetic=True)
    result = solver.evaluate(limit=4)
    assert result["metrics"]["puzzle_accuracy"]["value"] >= least


def test_the_default_model_paints_what_it_has_found():
    """With guidance, which its Thinker was never trained for, about one picture in ten had a blotted glyph."""
    puzzles, noise = sudoku.generate(100, clues=32, seed=2027)[0][80:], torch.Generator().manual_seed(4)
    out = path_fast.load_pipeline("cpu")(sudoku.render(puzzles, noise), generator=noise)
    codes_and_digits = torch.stack([out.logits.argmax(2), sudoku.load_judge().read(out.images)]).flatten(1)
    assert codes_and_digits.unique(dim=1).shape[1] == 9


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_fused_path_solves_fresh_puzzles(backend):
    pipe, (puzzles, _) = path_fast.load_pipeline(name="sudoku-path").run_on(backend), sudoku.generate(200, seed=11)
    grids = sudoku.load_judge().cuda().read(pipe(sudoku.render(puzzles), "quick").images)
    assert pipe.last_backend.name == pipe.thinker.last_backend.name == backend
    assert sudoku.is_solved(puzzles, grids).float().mean() >= 0.85


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
def test_the_default_model_solves_typed_puzzles_on_a_gpu(backend):
    solver, (puzzles, solutions) = path_fast.load(backend=backend), sudoku.generate(100, clues=25, seed=11)
    answers = list(solver.solve(map(sudoku.to_text, puzzles)))
    assert [sudoku.to_text(answer.grid) for answer in answers] == [*map(sudoku.to_text, solutions)]
    assert solver.answerers[0].thinker.last_backend.name == "graphed"
