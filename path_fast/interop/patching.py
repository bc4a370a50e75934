"""`patch` and `unpatch`: the fused kernels inside somebody else's live model.

Only the core changes, and only its class. The host keeps its loops, its parameters and their names, so whatever it does
with them goes on working; the kernels read the weights where they lie, on every call.
"""

import copy
import functools
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..engine import backends
from ..engine.backends import FUSED, Choice, Options, Request, Sizes, choose
from ..engine.bypass import bypassed
from ..engine.core import Core, weights_of
from ..engine.errors import SlowPathWarning
from .recognition import PatchError, Shape, find_cores, host_tables, probe, shape_of, update_rule


class PatchedCore(NamedTuple):
    name: str  # in the model that was patched
    module: nn.Module  # its `last_backend` tells what its latest call ran on
    description: str
    probe_error: float  # relative, against the reference in fp64
    backend: Choice  # for its device and the model's dtype at the time of the patch


@dataclass(frozen=True)
class PatchReport:
    """What `patch` replaced. It prints as a line for each core."""

    replaced: tuple[PatchedCore, ...]

    def __str__(self) -> str:
        return "\n".join(
            f"{core.name or 'the model'}: {core.description}; probe error {core.probe_error:.0e}; "
            f"backend {core.backend.name} ({core.backend.reason})"
            for core in self.replaced
        )


@dataclass(frozen=True)
class _Settings:
    options: Options
    shape: Shape
    classes: dict[str, type]  # of the modules that were probed. Any other, even a subclass, may compute something else

    def request(self, device: torch.device, dtype: torch.dtype, like: Tensor | None = None) -> Request:
        shape = self.shape
        sizes = Sizes(shape.width, shape.width // shape.heads, shape.inner, shape.mlp_t_tokens)
        return Request(
            "think", self.options, device, dtype, sizes, "update", None if like is None else backends.shape_of(like)
        )

    def was_probed(self, name: str, module: nn.Module) -> bool:
        return self.classes.get(name) is type(module)


class FusedCore(nn.Module):
    """Comes before the host's own class, whose forward it falls back on."""

    host_class: type
    fused_settings: _Settings
    last_backend: Choice | None
    layers: Any

    def forward(self, hidden_states: Tensor, input_injection: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        settings, device = self.fused_settings, hidden_states.device
        out_dtype = torch.promote_types(hidden_states.dtype, input_injection.dtype)
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else out_dtype
        more = len(args) + len(kwargs) > 1 or any(name != "cos_sin" for name in kwargs)
        changed = bypassed(self.layers, "layers", settings.was_probed)
        unsupported = "the core was given arguments besides cos_sin" if more else changed
        self.last_backend = choice = choose(settings.request(device, dtype, hidden_states), unsupported)
        if choice.name not in FUSED or hidden_states.numel() == 0:
            return super().forward(hidden_states, input_injection, *args, **kwargs)
        state, injection = torch.broadcast_tensors(hidden_states.to(dtype), input_injection.to(dtype))
        core = self._as_tensors(state, args[0] if args else kwargs.get("cos_sin"))
        return FUSED[choice.name].update(core, state, injection, settings.options, self).to(out_dtype)

    def _as_tensors(self, state: Tensor, cos_sin: Any) -> Core:
        shape, cos, sin, axial = self.fused_settings.shape, None, None, False
        if (tokens := shape.mlp_t_tokens) is None:
            (cos, sin), axial = host_tables(cos_sin, state.shape[-2], shape.width // shape.heads, state.device)
            tokens = cos.shape[0]
        weights, width = weights_of(self, axial), shape.width
        if state.shape[1:] != (tokens, width):
            raise ValueError(f"the core takes (batch, {tokens}, {width}), got {tuple(state.shape)}")
        if any(tensor is not None and tensor.device != state.device for tensor in (*weights, cos)):
            raise ValueError(f"the input is on {state.device}, but the core's weights or tables are not")
        return Core(weights, cos, sin, self.layers[0].norm_eps, *update_rule(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self.host_class,), self.__getstate__()  # a class that was made here has no name to pickle


@functools.cache
def _fused_class(host_class: type) -> type:
    return type(f"Fused{host_class.__name__}", (FusedCore, host_class), {"host_class": host_class})


def _blank(host_class: type) -> object:
    return object.__new__(_fused_class(host_class))


def patch(model: nn.Module, *, backend: str = "auto", attention: str | None = None) -> PatchReport:
    """Put a live TRM, HRM, nano-trm or EqR model on the fused kernels, for inference and training.

    `model` may be wrapped in a loss head, `torch.compile` or DDP. `backend` and `attention` are those of `Thinker`,
    where "reference" means the model's own code. A `PatchError` names what does not fit, and changes nothing.
    """
    options = Options(backend, attention=attention).check()
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch takes a torch.nn.Module, got {type(model).__name__}")
    checked = [(name, core, *_check(name, core, owner, options)) for name, core, owner in find_cores(model)]
    if not checked:
        raise PatchError(
            f"{type(model).__name__} has no core of TRM, HRM, nano-trm or EqR: no .layers with self_attn or mlp_t"
        )
    replaced = []
    for name, core, settings, error, chosen in checked:
        if not isinstance(core, FusedCore):
            core.__class__ = _fused_class(core.__class__)
        core.fused_settings = settings
        core.last_backend = None
        replaced.append(PatchedCore(name, core, _describe(core, settings.shape), error, chosen))
    return PatchReport(tuple(replaced))


def unpatch(model: nn.Module) -> list[str]:
    """Give every patched core in `model` its own code back, and return their names."""
    cores = {name: module for name, module in model.named_modules() if isinstance(module, FusedCore)}
    for core in cores.values():
        _restore(core)
    return list(cores)


def _restore(core: FusedCore) -> None:
    for backend in FUSED.values():
        backend.release(core)
    del core.fused_settings, core.last_backend
    core.__class__ = core.host_class


def _check(name: str, core: Any, owner: nn.Module | None, options: Options) -> tuple[_Settings, float, Choice]:
    if isinstance(core, FusedCore):  # it is the host's code that has to be probed
        core = copy.copy(core)
        _restore(core)
    try:
        shape = shape_of(core)
        classes = {part: type(module) for part, module in core.layers.named_modules(prefix="layers")}
        settings, weight = _Settings(options, shape, classes), next(core.parameters())
        request = settings.request(weight.device, getattr(owner, "forward_dtype", weight.dtype))
        if cause := _too_large(request):
            raise PatchError(cause)
        error = probe(core, owner, shape)
    except PatchError as refusal:
        raise PatchError(
            f"{name or 'the model'} ({type(core).__name__}) is not patched: {refusal}"
        ) from refusal.__cause__
    with warnings.catch_warnings(action="ignore", category=SlowPathWarning):  # the first call gives it
        return settings, error, choose(request)


def _too_large(request: Request) -> str | None:
    """Why a backend does not support the core's sizes, whatever the machine."""
    backend = FUSED.get(request.options.backend) or FUSED["triton" if request.device.type == "cuda" else "cpu"]
    return None if backend.why_unsupported(request._replace(sizes=None)) else backend.why_unsupported(request)


def _describe(core: Any, shape: Shape) -> str:
    mixer = f"MLP-T over {shape.mlp_t_tokens} tokens" if shape.mlp_t_tokens else f"attention with {shape.heads} heads"
    step_size, noise_scale = update_rule(core)
    rule = f", step size {step_size:g} and noise {noise_scale:g}" if (step_size, noise_scale) != (1, 0) else ""
    return f"{core.host_class.__name__}, {shape.layers} × {mixer} at width {shape.width}{rule}"
