"""What runs in the child. A candidate goes through the public call, so it is checked and timed as a user gets it."""

import copy
import functools
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from .. import reference
from ..engine import KernelMismatchError, SlowPathWarning, Thinker, tuned
from ..engine.backends import BACKENDS, Options, Request, choose
from ..engine.backends.gpu.graphs import capture, capture_stream
from ..engine.denoiser import GUIDED, NULL, Denoiser
from ..engine.self_check import noise, relative_error
from ..engine.tuned import Winner
from ..kernels.cpu.library import VARIABLE

TIMED_SECONDS, MOST_TIMINGS = 0.25, 9
INT8_ERROR = 0.1  # of one round. Its exact check, against an emulation, is the first-use one


class Think(NamedTuple):
    config: dict[str, Any]  # a Thinker's
    batch: int
    tokens: int
    device: torch.device
    dtype: torch.dtype
    precision: str | None = None


class Paint(NamedTuple):
    model: str  # a pipeline's folder
    batch: int
    device: torch.device
    dtype: torch.dtype


def has_hopper(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether csrc/cuda can run. It raises if Triton cannot. Asking opens the card, which only the child may do."""
    request = Request("think", Options("triton"), device, dtype)
    choose(request)
    return BACKENDS["cuda"].why_unsupported(request._replace(options=Options("cuda"))) is None


def think(shape: Think, candidate: Winner, fp8: str | None = None) -> float:
    """Seconds for a supervision step."""
    thinker, c = _thinker_and_input(shape)
    thinker.backend, thinker.precision, thinker.fp8 = candidate.backend, shape.precision, fp8
    with _running(candidate), torch.no_grad():
        if shape.device.type == "cpu" and candidate.backend == "cpu":  # the GPU's first-use check has the real size
            _compare("a round", thinker, c, lambda model, c: model(c, n_sup=1, h_cycles=1, l_cycles=1).state.y, shape)
        return _seconds(lambda: thinker(c, n_sup=1), shape.device)


def learn(shape: Think, candidate: Winner) -> None:
    """Checks the backward kernels, by the gradient of the input."""

    def gradient(model: Any, c: Tensor) -> Tensor:
        y = model.think(c := c.clone().requires_grad_(), n_sup=1, h_cycles=1, l_cycles=1)[0].y
        return torch.autograd.grad(y, c, noise(*y.shape[1:], like=y).expand_as(y))[0]

    thinker, c = _thinker_and_input(shape)
    thinker.backend = candidate.backend
    with _running(candidate):
        _compare("the gradient", thinker, c, gradient, shape._replace(precision=None))


def compiled_think(shape: Think) -> float:
    """The same step with the network under `torch.compile`, and on a GPU all of it in a CUDA graph."""
    thinker, c = _thinker_and_input(shape)
    plain = _plain(thinker).to(c)
    torch.compiler.reset()
    plain.L_level = torch.compile(plain.L_level, dynamic=False, options={"freezing": not c.is_cuda})
    with torch.no_grad():
        (step := functools.partial(plain, c, n_sup=1))()
        if c.is_cuda:
            step = capture(step, capture_stream(c.device)).replay  # type: ignore[assignment]
        return _seconds(step, shape.device)


def paint(shape: Paint, candidate: Winner) -> float:
    """Seconds for the encoder and a guided Painter step. The last picture is compared with PyTorch's."""
    from ..sampling import PaThPipeline

    pipe = PaThPipeline.from_pretrained(shape.model, dtype=shape.dtype).to(shape.device).run_on(candidate.backend)
    like = torch.empty(0, device=shape.device, dtype=shape.dtype)
    x_t = noise(shape.batch, *pipe.steering.picture_shape, like=like)
    logits = noise(shape.batch, pipe.steering.encoder.length, pipe.steering.adapter.cue_channels, like=like)
    t = torch.tensor([len(pipe.scheduler) // 2], device=shape.device)

    def step(denoiser: Denoiser, x_t: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        c = denoiser.encode(x_t, x_t, t)
        denoiser.steer(GUIDED, logits)
        denoiser.steer(NULL, logits[-1:])
        return c[-1], torch.stack(denoiser.paint(x_t, t))[:, -1]

    with _running(candidate), torch.no_grad(), pipe._denoiser(shape.batch) as denoiser:
        if candidate.backend != "reference":
            parts = (pipe.steering.encoder, pipe.steering.adapter, pipe.painter)
            same = step(Denoiser(*parts), x_t[-1:], logits[-1:])
            exact = step(
                Denoiser(*(torch.nn.Module.double(each) for each in copy.deepcopy(parts))),
                x_t[-1:].double(),
                logits[-1:].double(),
            )
            floor = 4e-3 if like.is_cuda else 2e-5  # cuDNN may round fp32 to TF32
            for what, ours, theirs, wide in zip(
                ("the encoder", "the Painter"), step(denoiser, x_t, logits), same, exact, strict=True
            ):
                _require_close(what, ours, theirs, wide, floor)
        return _seconds(lambda: step(denoiser, x_t, logits), shape.device)


def _thinker_and_input(shape: Think) -> tuple[Thinker, Tensor]:
    torch.manual_seed(0)
    config: dict[str, Any] = shape.config | {"noise_scale": 0.0, "random_start": None}
    thinker = Thinker(**config).to(shape.device, shape.dtype)
    return thinker, torch.randn(shape.batch, shape.tokens, thinker.hidden_size).to(shape.device, shape.dtype)


def _plain(thinker: Thinker) -> reference.Thinker:
    plain = reference.Thinker(**thinker.config)
    plain.load_state_dict(thinker.state_dict())
    return plain


def _compare(what: str, thinker: Thinker, c: Tensor, run: Callable[[Any, Tensor], Tensor], shape: Think) -> None:
    """The whole batch runs, and its first and last samples are compared."""
    plain, ends = _plain(thinker).to(c), sorted({0, len(c) - 1})
    same, exact = run(plain, c[ends]), run(plain, c[ends].double())
    _require_close(what, run(thinker, c)[ends], same, exact, INT8_ERROR if shape.precision == "int8" else 1e-5)


def _require_close(what: str, fused: Tensor, same: Tensor, exact: Tensor, floor: float) -> None:
    if not (error := relative_error(fused, exact)) <= (allowed := max(2 * relative_error(same, exact), floor)):
        raise KernelMismatchError(f"{what} has a relative error of {error:.1e}, and {allowed:.1e} is allowed")


@contextmanager
def _running(candidate: Winner) -> Iterator[None]:
    isa = candidate.choice.get("instruction_set")
    with (
        tuned.trying(candidate),
        mock.patch.dict(os.environ, {VARIABLE: isa}) if isa else nullcontext(),
        warnings.catch_warnings(action="ignore", category=SlowPathWarning),
    ):
        yield


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    """The median, after a call that compiles and captures."""
    times = list[float]()
    while len(times) < 3 or (len(times) <= MOST_TIMINGS and sum(times[1:]) < TIMED_SECONDS):
        began = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])
