"""One update: that a graph can hold it, and what it does to the persistent batch."""

import copy
import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from runs import start, tiny
from support import DEVICE
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from path_fast.training import step as step_module
from path_fast.training.episodes import Episodes
from path_fast.training.objectives.pixels import worth_going_on
from path_fast.training.recipe import RecipeError

FAST = "sudoku-mini"
STAGES = [
    ("sudoku-extreme", 1),
    ("sudoku-hard", 1),
    ("sudoku-dm", 0),
    ("trm-sudoku", 0),
    *((name, 0) for name in ("eqr-marupeke", "dart-maze", "dart-sudoku", "autoregressive", "uniform-diffusion")),
    *((FAST, index) for index in range(1, 5)),
    *(("pictures-mini", index) for index in range(4)),
]


def state(step):
    return {**step.state_dict(), **step.setup.network.state_dict()}


class Tape(TorchDispatchMode):
    """A CUDA graph as near as a CPU comes: operations on fixed tensors, with no Python in between."""

    UNFIT = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh")  # waits; a copy from the host

    def __init__(self):
        super().__init__()
        self.entries = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in self.UNFIT
        inputs = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}))
        result = operation(*args, **kwargs or {})
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.entries.append((operation, *inputs, tree_map_only(torch.Tensor, torch.detach, result)))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, fixed in self.entries:
            for place, value in zip(tree_leaves(fixed), tree_leaves(operation(*args, **kwargs)), strict=True):
                if torch.is_tensor(place) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


def taped(step):
    def record(work):
        work()
        live = [*state(step).values(), *step._sums.values()]
        before = [tensor.clone() for tensor in live]
        with Tape() as tape:
            work()
        torch._foreach_copy_(live, before)  # a capture runs nothing
        return tape.replay

    return record


@pytest.mark.parametrize(("name", "stage"), STAGES)
def test_replaying_one_recording_equals_running_each_update(name, stage, monkeypatch):
    monkeypatch.setattr("path_fast.reference.trm._check_range", lambda *_: None)  # it reads back only on a CPU
    ends = []
    for recorded in (False, True):
        shallow = ("model.h_cycles=1", "model.l_cycles=1") * hasattr(tiny(name).model, "h_cycles")
        step = start(tiny(name, *shallow)).make_step(stage)
        step.setup = step.setup._replace(layers=nullcontext)  # as on a GPU: the CPU's are no operations of PyTorch
        step.record = taped(step) if recorded else None
        for number in range(3):
            step(number, 0.5 + number / 10)
        assert bool(step._recorded) == recorded
        ends.append((state(step), step.read_metrics()))
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_the_run_before_a_capture_is_on_a_side_stream_and_in_order(monkeypatch):
    log = Mock()

    @contextmanager
    def on(stream):
        log.enter(stream)
        yield
        log.leave()

    monkeypatch.setattr(torch.cuda, "current_stream", lambda: log.main)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(step_module, "_side_stream", lambda _: log.side)
    monkeypatch.setattr(step_module, "capture_stream", lambda _: None)
    monkeypatch.setattr(step_module, "capture", log.capture)
    step_module.cuda_graph(log.work)
    order = ["side.wait_stream", "enter", "work", "leave", "main.wait_stream", "capture"]
    assert [name for name, *_ in log.mock_calls] == order
    log.enter.assert_called_once_with(log.side)


@pytest.mark.parametrize("end", ["close", "finish"])
def test_a_step_lets_go_of_its_graph(end):
    step = start(tiny("trm-sudoku")).make_step(0)
    step.record = lambda work: lambda: None
    step(0, 0.5)
    (graph,) = map(weakref.ref, step._recorded.values())
    getattr(step, end)()
    assert graph() is None


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "stage"), STAGES)
def test_a_cuda_graph_trains_as_eager_launches_do_and_never_waits(name, stage):
    losses = []
    for graphs in (False, True):
        step = start(tiny(name), DEVICE, graphs=graphs).make_step(stage)
        step(0, 0.5)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for number in range(1, 6):
                step(number, 0.5)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        losses.append(step.read_metrics()["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


@pytest.mark.parametrize(("name", "stage"), [STAGES[0], STAGES[3], STAGES[-1]])
def test_an_update_in_bfloat16_has_nearly_the_same_loss(name, stage):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        run = start(tiny(name, "model.h_cycles=1", "model.l_cycles=1"))
        run.dtype = dtype
        step = run.make_step(stage)
        step(0, 0.5)
        losses.append(step.read_metrics()["loss"])
    assert losses[1] != losses[0]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


@pytest.mark.triton
def test_the_fused_kernels_give_the_references_gradient_for_the_whole_step():
    gradients = []
    for backend in ("reference", "triton"):
        run = start(
            tiny("sudoku-extreme", "model.h_cycles=2", "model.l_cycles=1", "model.num_layers=1"),
            DEVICE,
            backend=backend,
        )
        for weight in run.network.adapter.zero_convs.parameters():  # or no gradient would reach the Thinker
            torch.nn.init.normal_(weight, std=0.2)
        step = run.make_step(1)
        step(0, 0)
        assert run.network.thinker.last_backend.name == backend
        gradients.append([optimizer.mean for optimizer in step.optimizers[:2]])
    for plain, fused in zip(*gradients, strict=True):
        assert (fused - plain).norm() < (0.1 if DEVICE.type == "cuda" else 1e-3) * plain.norm()


def test_only_the_named_parameters_move():
    run = start(tiny())
    before, step = copy.deepcopy(run.network.state_dict()), run.make_step(1)
    for number in range(3):
        step(number, 0)
    moved = {name.split(".")[0] for name, t in run.network.state_dict().items() if not torch.equal(t, before[name])}
    assert moved == {"encoder", "thinker", "adapter", "halting_head"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ('stages.thinker.optimizers.core.parameters=["thinkr.*"]', "'thinkr.*' names no free parameter"),
        ("stages.thinker.optimizers.around.rule=muon", "Muon takes matrices"),
        ("stages.thinker.accumulate=3", "2 does not divide into 3 parts"),
        ("stages.thinker.objective.kind=codes", "needs a model with the part 'coder'"),
    ],
)
def test_a_stage_that_cannot_run_is_refused_by_name(override, message):
    with pytest.raises(RecipeError, match=f"stages.thinker.*{message}"):
        start(tiny("sudoku-extreme", override)).make_step(1)


def test_banks_take_turns_and_only_finished_rows_are_refilled():
    episodes, seen = Episodes({"id": torch.zeros(2)}, banks=2), []
    for turn in range(6):
        rows = episodes.resume({"id": torch.tensor([10.0 * turn, 10.0 * turn + 1])})
        seen.append(rows["id"].tolist())
        episodes.suspend(rows, over=torch.tensor([turn == 2, False]))
    assert seen == [[0, 1], [10, 11], [0, 1], [10, 11], [40, 1], [10, 11]]


def test_staggered_episodes_hold_every_age_and_then_run_their_whole_length():
    fresh = {"age": torch.zeros(3, dtype=torch.int64)}
    episodes, seen = Episodes(fresh, banks=1, staggered_over=3), []
    for _ in range(4):
        age = episodes.resume(fresh)["age"]
        seen.append(age.tolist())
        episodes.suspend({"age": age + 1}, over=age + 1 >= 3)
    assert seen == [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 1, 2]]


@pytest.mark.parametrize(("bias", "halting", "length"), [(-9, True, 2), (9, True, 4), (-9, False, 4)])
def test_a_sample_stops_one_step_after_the_head_asks(bias, halting, length):
    objective = "stages.thinker.objective"
    settings = (f"{objective}.exploration=0", f"{objective}.halting={str(halting).lower()}", "model.l_cycles=1")
    run = start(tiny("sudoku-extreme", "model.n_sup=4", *settings))
    run.network.halting_head.bias.data.fill_(bias)
    step, ages = run.make_step(1), []
    for number in range(5):
        step(number, 0)
        ages.append(step.read_metrics()["age"])
    assert ages == [number % length + 1 for number in range(5)]


def test_a_step_is_worth_going_on_from_if_any_later_one_is_clearly_better():
    errors = torch.tensor([[0.5, 0.6, 0.3, 0.29995, 0.4, torch.inf]])
    assert worth_going_on(errors, 1e-4)[0, :5].tolist() == [True, True, False, False, False]


def test_a_failed_sample_starts_again_from_its_own_answer():
    objective = "stages.thinker.objective"
    run = start(
        tiny(FAST, "model.n_sup=1", f"{objective}.drafts=1", f"{objective}.banks=1", f"{objective}.unconditional=0")
    )
    step = run.make_step(4)
    step(0, 0.5)
    first = copy.deepcopy(step.trainer.episodes)
    step(1, 0.5)
    assert step.read_metrics()["failed"] == 1
    assert torch.equal(step.trainer.episodes.puzzle, first.puzzle)
    assert not torch.equal(step.trainer.episodes.x_t, first.x_t)
    assert (step.trainer.episodes.age == 0).all()
