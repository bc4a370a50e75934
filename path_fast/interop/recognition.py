"""Finds the recursive cores in somebody else's model by their structure, and confirms them by their numbers.

A core is what TRM, HRM, nano-trm and EqR share: `core(hidden_states, input_injection, cos_sin=...)` over `.layers`.
"""

import copy
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..engine.bypass import bypassed
from ..engine.core import from_axial
from ..engine.self_check import noise, relative_error
from ..reference.blocks import Network, Rope, rope_tables

_MLP = ("mlp.gate_up_proj", "mlp.down_proj")
_MIXERS = {"self_attn": ("self_attn.qkv_proj", "self_attn.o_proj"), "mlp_t": ("mlp_t.gate_up_proj", "mlp_t.down_proj")}


class PatchError(ValueError):
    """A model is not one that the kernels would compute correctly."""


class Shape(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int  # 1 for MLP-T
    mlp_t_tokens: int | None


def find_cores(model: nn.Module) -> Iterator[tuple[str, Any, nn.Module | None]]:
    """Every module that claims to be a core, with its name and the module that owns it."""
    for name, module in model.named_modules():
        layers = module._modules.get("layers")  # a compiled module would answer for the one that it wraps
        if isinstance(layers, nn.ModuleList) and any(hasattr(layer, kind) for layer in layers for kind in _MIXERS):
            owner = name.removesuffix("._orig_mod").rpartition(".")[0]
            yield name, module, model.get_submodule(owner) if name.removesuffix("_orig_mod") else None


def update_rule(core: Any) -> tuple[float, float]:
    """The step size and the noise scale. EqR's evaluation changes them on the live core."""
    return float(getattr(core, "lambda_", 1.0)), float(getattr(core, "noise_scale", 0.0))


def host_tables(cos_sin: Any, tokens: int, head_dim: int, device: torch.device) -> tuple[Rope, bool]:
    """Their RoPE tables as ours, and whether the heads are in EqR's 2-D order. Theirs repeat each angle."""
    if cos_sin is None:
        return rope_tables(tokens, head_dim, device, layout=None), False
    if isinstance(cos_sin[0], Tensor):
        return (cos_sin[0][:, : head_dim // 2].float(), cos_sin[1][:, : head_dim // 2].float()), False
    return (_over_the_board(*cos_sin[0]), _over_the_board(*cos_sin[1])), True


def _over_the_board(rows: Tensor, cols: Tensor) -> Tensor:
    quarter = rows.shape[1] // 2
    return torch.cat(torch.broadcast_tensors(rows[:, None, :quarter], cols[None, :, :quarter]), 2).flatten(0, 1).float()


def shape_of(core: Any) -> Shape:
    """Raises a PatchError unless the core has exactly the weights of a stack of TRM blocks."""
    kinds = inspect.signature(core.forward).parameters.values()
    if sum(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in kinds) < 2:
        raise PatchError("it takes no input injection")
    if "forward" in vars(core):
        raise PatchError("its forward has been replaced by something else")
    mixer = "mlp_t" if hasattr(core.layers[0], "mlp_t") else "self_attn"
    wanted = {f"layers.{n}.{layer}.weight" for n in range(len(core.layers)) for layer in (*_MIXERS[mixer], *_MLP)}
    tensors = dict(core.named_parameters(remove_duplicate=False)) | dict(core.named_buffers())
    if extra := tensors.keys() - wanted:
        part = ".".join(min(extra).split(".")[:3]) if min(extra).count(".") > 2 else min(extra).rpartition(".")[0]
        raise PatchError(f"its {type(core.get_submodule(part)).__name__} has {min(extra)}, which no TRM block has")
    if missing := wanted - tensors.keys():
        raise PatchError(f"it lacks {min(missing)}")
    if any(tensor.is_meta for tensor in tensors.values()):
        raise PatchError("its weights are on the meta device, so it cannot be probed")
    if cause := bypassed(core.layers, "layers", lambda name, module: not (name.endswith("_proj") and module._modules)):
        raise PatchError(f"{cause}, which the kernels would bypass")
    first = core.layers[0]
    if not hasattr(first, "norm_eps") or (mixer == "self_attn" and not hasattr(first.self_attn, "num_heads")):
        raise PatchError(f"its {type(first).__name__} does not say its norm_eps and num_heads")
    for layer in core.layers[1:]:
        alike = [w.shape for w in layer.parameters()] == [w.shape for w in first.parameters()]
        if not alike or getattr(layer, "norm_eps", None) != first.norm_eps:
            raise PatchError("its layers differ in their shapes or their norm_eps")
    width, inner = first.mlp.down_proj.weight.shape
    if mixer == "mlp_t":
        return Shape(len(core.layers), width, inner, 1, first.mlp_t.down_proj.weight.shape[0])
    if first.self_attn.qkv_proj.weight.shape != (3 * width, width) or width % (2 * first.self_attn.num_heads):
        raise PatchError(f"its {type(first.self_attn).__name__} does not have as many keys and values as queries")
    return Shape(len(core.layers), width, inner, first.self_attn.num_heads, None)


@torch.no_grad()
def probe(core: Any, owner: nn.Module | None, shape: Shape) -> float:
    """How far a copy of the core is from the reference. Raises a PatchError if that is more than rounding explains.

    The copy gets random weights, since the model's own could hide a difference behind a matrix of zeros.
    """
    device = next(core.parameters()).device
    twin, generator = copy.deepcopy(core).float(), torch.Generator().manual_seed(0)
    for weight in twin.parameters():
        weight.copy_(torch.randn(weight.shape, generator=generator, device="cpu") * weight.shape[1] ** -0.5)
    failure = None
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type), torch.autocast(device.type, enabled=False):
        for dtype in (torch.float32, torch.bfloat16):  # flash-attn takes no fp32
            try:
                return _compare(
                    twin, _probe_tables(owner, shape, device), shape, torch.empty(0, dtype=dtype, device=device)
                )
            except PatchError:
                raise
            except Exception as error:  # whatever the host's own code raises
                failure = error
    raise PatchError(f"its forward fails on {device}, so it cannot be probed there ({failure!r})") from failure


def _probe_tables(owner: nn.Module | None, shape: Shape, device: torch.device) -> Any:
    """The `cos_sin` that the core will be given."""
    for name in ("rotary_emb", "pos_embedding"):
        if hasattr(owner, name):
            return getattr(owner, name)()
    if owner is not None or shape.mlp_t_tokens:
        return None
    return tuple(table.repeat(1, 2) for table in rope_tables(9, shape.width // shape.heads, device))


def _compare(twin: Any, cos_sin: Any, shape: Shape, like: Tensor) -> float:
    rope, axial = None, False
    if shape.mlp_t_tokens is None:
        rope, axial = host_tables(cos_sin, 9, shape.width // shape.heads, like.device)
    state, injection = noise(2, 1, shape.mlp_t_tokens or len(rope[0]), shape.width, like=like)  # type: ignore[index]
    step_size, _ = update_rule(twin)
    with torch.device("meta"):
        ours = Network(
            shape.width, shape.heads, shape.layers, 4, shape.mlp_t_tokens, twin.layers[0].norm_eps, step_size
        )
    weights = {n: from_axial(w, shape.heads) if axial and "qkv" in n else w for n, w in twin.named_parameters()}
    plain = torch.func.functional_call(ours, weights, (state, injection, rope))
    on_cpu = pytree.tree_map_only(Tensor, lambda x: x.cpu().double(), (weights, (state, injection, rope)))
    exact = torch.func.functional_call(ours, *on_cpu)

    def theirs(training: bool, scale: float) -> Tensor:
        if hasattr(twin, "noise_scale"):
            twin.noise_scale = scale
        if not isinstance(out := twin.train(training)(state.clone(), injection.clone(), cos_sin=cos_sin), Tensor):
            raise PatchError(f"it returns a {type(out).__name__}, where a TRM's core returns one tensor")
        return out.cpu()

    allowed, worst = max(3 * relative_error(plain.cpu(), exact), 1e-5), 0.0
    for training in (False, True):
        mode = "training" if training else "eval"
        if not (error := relative_error(theirs(training, 0.0), exact)) <= allowed:
            raise PatchError(
                f"in {mode} mode it differs from a TRM by {error:.1e}, where rounding explains {allowed:.1e}"
            )
        if hasattr(twin, "noise_scale"):
            drawn = theirs(training, 1.0) - exact
            if max(abs(drawn.mean()), abs(drawn.std() - 1)) > 6 * drawn.numel() ** -0.5 + allowed:
                raise PatchError(f"in {mode} mode its noise is not a standard normal times noise_scale")
        worst = max(worst, error)
    return worst
