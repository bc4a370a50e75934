"""`path-fast curves` for the shipped 9 × 9 models and a baseline, or for any others."""

import pytest

from path_fast import Solver
from path_fast._shipped import ASSETS, DEFAULT, PAPERS_WAY
from path_fast.curves import Reach, Solving, Sweep
from path_fast.engine.devices import default_device
from path_fast.tasks import Data

ON_GPU = default_device().type == "cuda"
FEW, MANY, DIFFUSION = 8, 200, "sudoku-dm-small"
SHIPPED = [(PAPERS_WAY, "efficient"), (PAPERS_WAY, "standard"), (DEFAULT, "search"), (DIFFUSION, "diffusion")]
CURVES = SHIPPED + [(PAPERS_WAY, name) for name in ("search", "adaptive", "depth")]


@pytest.fixture(scope="module")
def sweep(pytestconfig):
    file = pytestconfig.getoption("--curves")
    if not pytestconfig.getoption("--long"):
        file.unlink(missing_ok=True)
    yield (sweep := Sweep(file, default_device(), overwrite=True))
    if sweep.rows:
        sweep.draw()


@pytest.mark.parametrize(("name", "curve"), CURVES)
def test_curve(benchmark, pytestconfig, quick, sweep, name, curve):
    own, baseline, data, is_long = map(pytestconfig.getoption, ("--model", "--diffusion", "--data", "--long"))
    if own and (name == DEFAULT or (name == DIFFUSION and not baseline)):
        pytest.skip("--model takes the place of the shipped models, and --diffusion names its baseline")
    if not own and (name, curve) not in SHIPPED:
        pytest.skip("this curve is for a --model")
    model = (baseline if name == DIFFUSION else own) or name
    solver = Solver(model, data=data)
    if data is None and solver.trained.folder.parent == ASSETS:
        solver.trained.data = Data(synthetic=True)
    subject = Solving(
        solver, pytestconfig.getoption("--puzzles") or (1 if quick else MANY if is_long or ON_GPU else FEW)
    )
    reach = Reach(1, 1, 1) if quick else Reach(steps=5) if model == DIFFUSION and not ON_GPU else Reach()
    curve = "steps" if name == DIFFUSION else curve
    if curve not in {point.curve for point in subject.points(reach)}:
        pytest.skip(f"{subject.name} has no such curve")
    points, benchmark.group = sweep.missing(subject, reach, [curve]), "curves"
    benchmark.pedantic(lambda: [sweep.measure(subject, point) for point in points])
    costs = [row["gflops"] for row in sweep.rows if (row["model"], row["curve"]) == (subject.name, curve)]
    assert costs[-1] >= costs[0] > 0
