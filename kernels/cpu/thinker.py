"""Launchers of csrc/cpu/thinker and csrc/cpu/training."""

import ctypes
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from . import api
from .library import Library
from .packed import Packed, as_floats, cached, pack


class Network(NamedTuple):
    weights: Sequence[Tensor]  # four a block: into and out of the token mixer, then into and out of the MLP
    cos: Tensor | None  # (tokens, head_dim / 2). MLP-T has no tables
    sin: Tensor | None
    eps: float = 1e-5
    step_size: float = 1.0
    noise_scale: float = 0.0
    kept: Packed | None = None  # what the kernels read, whatever has become of the weights

    def shape_for(self, x: Tensor) -> api.Shape:
        """The library reads bare memory, so every size is checked here."""
        (tokens, width), weights = map(int, x.shape[1:]), self.weights
        inner, mixer_inner = int(weights[3].shape[1]), int(weights[1].shape[1])
        if self.cos is None:
            shape = api.Shape(len(weights) // 4, width, inner, 0, tokens, mixer_inner)
            mixer = [(2 * mixer_inner, tokens), (tokens, mixer_inner)]
        else:
            head_dim = 2 * int(self.cos.shape[1])
            if len(self.cos) != tokens or width % head_dim:
                raise ValueError(f"RoPE tables of {tuple(self.cos.shape)} do not fit {tokens} tokens of {width}")
            shape = api.Shape(len(weights) // 4, width, inner, width // head_dim)
            mixer = [(3 * width, width), (width, width)]
        for weight, wanted in zip(weights, [*mixer, (2 * inner, width), (width, inner)] * shape.layers, strict=True):
            if weight.shape != wanted:
                raise ValueError(f"a weight is {tuple(weight.shape)}, where the block's other sizes call for {wanted}")
        return shape

    def batch_of(self, x: Tensor) -> api.Batch:
        tables = (None if table is None else as_floats(table) for table in (self.cos, self.sin))
        return api.Batch(len(x), x.shape[1], *tables)

    @property
    def dynamics(self) -> api.Dynamics:
        return api.Dynamics(self.eps, self.step_size, self.noise_scale)

    def flops(self, x: Tensor, calls: int = 1) -> Counter[str]:
        batch, tokens, width = x.shape
        into, out, gate_up, down = (2 * weight.numel() for weight in self.weights[:4])
        if self.cos is None:
            mixer = {"token MLP": width * (into + out)}
        else:
            mixer = {"QKV": tokens * into, "attention": 4 * tokens**2 * width, "out": tokens * out}
        a_block = mixer | {"gate and up": tokens * gate_up, "down": tokens * down}
        return Counter({stage: calls * batch * len(self.weights) // 4 * flops for stage, flops in a_block.items()})

    def packed(
        self, library: Library, x: Tensor, precision: str, in_fp32: Sequence[bool] = (), function: str = "pack_network"
    ) -> "Network":
        """Anew, for inputs like `x`. In int8, `in_fp32` tells for each weight whether it stays wide."""
        floats, number = [as_floats(weight) for weight in self.weights], api.FORMATS.index(precision)
        arguments = api.PackNetwork(self.shape_for(x), number, floats, bytes(in_fp32) or None)
        return self._replace(kept=pack(library, function, arguments))

    def cached(
        self, library: Library, x: Tensor, use: str, make: Callable[[], "Network"], earlier: bytes | None = None
    ) -> "Network":
        """`make` packs it, and is called again only when the weights have changed."""
        variant = (use, self.shape_for(x).heads)
        return self._replace(kept=cached(library, self.weights, variant, lambda: cast(Packed, make().kept), earlier))

    def trainable(self, library: Library, x: Tensor, precision: str, earlier: bytes | None = None) -> "Network":
        def make() -> "Network":
            return self.packed(library, x, precision, function="pack_trainable")

        return self.cached(library, x, f"training in {precision}", make, earlier)


def think(
    library: Library,
    z_network: Network,
    y_network: Network,
    c: Tensor,
    state: tuple[Tensor, Tensor],
    rounds: int,
    l_cycles: int,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """y and z after so many rounds, in the dtype of `c`. Here and below, a network has been packed for its input."""
    api.check_depth(rounds, l_cycles)
    y, z = (c.new_empty(c.shape, dtype=torch.float32) for _ in state)
    limits = torch.finfo(c.dtype)
    arguments = api.Think(
        *(
            z_network.kept,
            y_network.kept,
            z_network.dynamics,
            y_network.dynamics,
            z_network.batch_of(c),
            rounds,
            l_cycles,
        ),
        *(*map(as_floats, (c, *state)), y, z, limits.eps, limits.smallest_normal, seed),
    )
    library.call("think", arguments, z_network.flops(c, rounds * l_cycles) + y_network.flops(c, rounds))
    return y.to(c.dtype), z.to(c.dtype)


def apply(library: Library, network: Network, x: Tensor) -> Tensor:
    """The blocks alone, without damping or noise."""
    out = x.new_empty(x.shape, dtype=torch.float32)
    library.call("apply", api.Pass(network.kept, network.batch_of(x), network.eps, as_floats(x), out), network.flops(x))
    return out.to(x.dtype)


def tape_shape(library: Library, network: Network, x: Tensor, precision: str) -> tuple[int, int]:
    shape = network.shape_for(x)
    library.functions.path_fast_tape_floats.restype = ctypes.c_int64
    floats = library.functions.path_fast_tape_floats(ctypes.byref(shape), api.FORMATS.index(precision), int(x.shape[1]))
    return x.shape[0], floats


def forward(library: Library, network: Network, x: Tensor, tape: Tensor) -> Tensor:
    """The same for a trainable network, with a result in fp32. It fills the tape that `backward` reads."""
    out = x.new_empty(x.shape, dtype=torch.float32)
    arguments = api.Pass(network.kept, network.batch_of(x), network.eps, as_floats(x), out, tape)
    library.call("forward", arguments, _training_flops(network, x))
    return out


def backward(library: Library, network: Network, tape: Tensor, grad: Tensor, weight_grads: list[Tensor]) -> Tensor:
    """From the result's gradient to that of x, in fp32. An empty `weight_grads` is filled, and a full one added to."""
    x_grad, accumulate = grad.new_empty(grad.shape, dtype=torch.float32), bool(weight_grads)
    weight_grads[:] = weight_grads or (each.new_empty(each.shape, dtype=torch.float32) for each in network.weights)
    arguments = api.Pass(
        network.kept, network.batch_of(grad), network.eps, as_floats(grad), x_grad, tape, weight_grads, accumulate
    )
    flops = _training_flops(network, grad)
    flops["weight gradients"] = flops.total() - flops["attention"]
    flops["attention"] = flops["attention"] * 5 // 2
    library.call("backward", arguments, flops)
    return x_grad


def _training_flops(network: Network, x: Tensor) -> Counter[str]:
    """With a tape, MLP-T runs as one more MLP, and its own stage only transposes."""
    flops = network.flops(x)
    third = flops.pop("token MLP", 0) // 3
    return flops + Counter({"gate and up": 2 * third, "down": third})
