"""`path-fast curves` for the shipped 9 × 9 models and a baseline, or for any others."""

import pytest

from path_fast import Solver
from path_fast._shipped import ASSETS, DEFAULT, PAPER_SIZE
from path_fast.curves import Reach, Solving, Sweep
from path_fast.engine.devices import default_device
from path_fast.tasks import Data

ON_GPU = default_device().type == "cuda"
FEW, MANY, DIFFUSION = 8, 200, "sudoku-dm-small"
CURVES = [(DEFAULT, "search"), (DEFAULT, "adaptive"), (DIFFUSION, "diffusion")]
CURVES += [(PAPER_SIZE, name) for name in ("search", "adaptive", "efficient", "standard", "depth")]
# The paper's own schedules would take two cores an hour for every 100 puzzles.
ON_A_CPU = {PAPER_SIZE: Reach(n_sup=4, steps=6, budget=80), DIFFUSION: Reach(steps=5)}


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
    model = (baseline if name == DIFFUSION else own) or name
    solver = Solver(model, data=data)
    if data is None and solver.trained.folder.parent == ASSETS:
        solver.trained.data = Data(synthetic=True)
    subject = Solving(
        solver, pytestconfig.getoption("--puzzles") or (1 if quick else MANY if is_long or ON_GPU else FEW)
    )
    reach = Reach(1, 1, 1) if quick else Reach() if ON_GPU else ON_A_CPU.get(model, Reach())
    curve = "steps" if name == DIFFUSION else curve
    if curve not in {point.curve for point in subject.points(reach)}:
        pytest.skip(f"{subject.name} has no such curve")
    points, benchmark.group = sweep.missing(subject, reach, [curve]), "curves"
    benchmark.pedantic(lambda: [sweep.measure(subject, point) for point in points])
    costs = [row["gflops"] for row in sweep.rows if (row["model"], row["curve"]) == (subject.name, curve)]
    assert costs[-1] >= costs[0] > 0
