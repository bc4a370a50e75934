"""A solver whose networks all run on `torch.compile` or ONNX Runtime. Its search, and all else, is path_fast's own."""

import io
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

import path_fast
from bench.speed.cpu import peers  # noqa: F401 (it turns their reporting off)
from path_fast.engine.denoiser import GUIDED, Denoiser
from path_fast.reference import State, painter
from path_fast.reference.code_encoder import CodeEncoder
from path_fast.tasks.sudoku import load_judge

Runner = Callable[[Callable[..., Any], list[nn.Module]], Callable[..., Any]]  # of a function, and the modules it uses


def compiled(function: Callable[..., Any], _: list[nn.Module]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True, options={"freezing": True})


def in_onnx_runtime(function: Callable[..., Any], modules: list[nn.Module]) -> Callable[..., Any]:
    """It is exported at its first call, for any batch. An argument of one number is the timestep, which all share."""
    import onnxruntime

    sessions: list[Any] = []

    def call(*given: Tensor) -> Any:
        if not sessions:
            (holder := nn.ModuleList(modules).eval()).forward = lambda given: function(*given)  # type: ignore[method-assign]
            example = [each if each.ndim == 1 else each[:1].repeat_interleave(3, 0) for each in given]
            shapes = [[None if each.ndim == 1 else {0: torch.export.Dim.DYNAMIC} for each in given]]
            torch.onnx.export(holder, (example,), dynamic_shapes=shapes, verbose=False).save(file := io.BytesIO())
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            options.add_session_config_entry("session.force_spinning_stop", "1")  # several pools share the cores
            sessions.append(onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"]))
        feed = {
            each.name: tensor.contiguous().numpy() for each, tensor in zip(sessions[0].get_inputs(), given, strict=True)
        }
        results = [*map(torch.from_numpy, sessions[0].run(None, feed))]
        return results if len(results) > 1 else results[0]

    return call


RUNNERS: dict[str, Runner] = {"torch.compile": compiled, "ONNX Runtime": in_onnx_runtime}


class _Denoiser(Denoiser):
    """Like ours, it keeps the controls between denoising steps."""

    def __init__(self, plain: Denoiser, run: Runner) -> None:
        super().__init__(encoder := plain.encoder, adapter := plain.adapter, unet := plain.unet)

        def paint(x_t: Tensor, t: Tensor, *flat: Tensor) -> Tensor:
            controls = painter.Controls([*flat[:-1]], flat[-1])
            return painter.ascend(unet, painter.descend(unet, x_t, t), controls, adapter.timestep_mlp(t))

        if isinstance(encoder, CodeEncoder):
            self._classify = run(encoder.classify, [encoder])
        else:
            self._encode = run(lambda puzzle: encoder(puzzle, puzzle, None), [encoder])
        self._steer = run(lambda logits: [*(controls := adapter(logits)).skips, controls.mid], [adapter])
        self._paint = run(paint, [adapter, unet])

    def read(self, puzzles: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder.read(puzzles, self._classify)

    def encode(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        return self._encode(puzzle)

    def steer(self, branch: int, logits: Tensor) -> None:
        self._controls[branch] = self._steer(logits)

    def paint(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        return [self._paint(x_t, t, *self._controls[GUIDED])]


def solver_on(run: Runner, model: str, **how: Any) -> path_fast.Solver:
    """For a model without guidance. A whole round is one call, and the table's empty groups are cut out."""
    solver = path_fast.load(model, "cpu", backend="reference", **how)
    pipe = solver.answerers[0].pipe  # type: ignore[attr-defined]
    thinker, denoiser = pipe.thinker, nullcontext(_Denoiser(pipe._plain_denoiser(), run))
    if thinker.groups:
        drop_empty_groups(thinker)
    a_round = run(lambda c, y, z: [*thinker._rounds(c, State(y, z), 1, thinker.l_cycles)], [thinker])

    def recurse(c: Tensor, state: State, rounds: int, _: int) -> State:
        for _ in range(rounds):
            state = State(*a_round(c, *(part.contiguous() for part in state)))
        return state

    thinker._recurse, pipe._denoiser = recurse, lambda *_: denoiser
    if solver.task.kind == "sudoku":
        judge = load_judge()
        judge.forward = run(judge.layers.to(memory_format=torch.channels_last).forward, [judge.layers])  # type: ignore[method-assign,call-overload]
        solver._format.read = judge.read
    return solver


def drop_empty_groups(thinker: Any) -> None:
    network = thinker.L_level
    kept = torch.cat([network.table.any(1), torch.tensor([True])])  # the last bias is the regions'
    network.table = nn.Parameter(network.table[kept[:-1]])
    for block in network.layers:
        block.group_bias = nn.Parameter(block.group_bias[kept])
