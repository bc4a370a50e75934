"""The first-use check of an instruction set: one small block with random weights, which takes milliseconds."""

import torch
from torch import Tensor, nn

from ....kernels.cpu import groups, library, thinker
from ....reference.blocks import Network, rope_tables
from ....reference.groups import GroupNetwork
from ...core import group_network_of, weights_of
from ...self_check import check_once, noise
from .emulation import emulated

_TOKENS, _WIDTH, _HEADS = 35, 160, 2  # more than one tile, strip and group, and none of them full
_LIKE = torch.empty(0, dtype=torch.float32, device="cpu")


def checked(precision: str) -> library.Library:
    """The library, once it has reproduced the reference in this precision."""
    kernels = library.current()

    def run() -> tuple[Tensor, Tensor, Tensor]:
        with torch.device("meta"):  # a real initialisation would draw from the caller's generator
            probe = Network(_WIDTH, _HEADS, num_layers=1, expansion=1)
        _fill(probe)
        x, rope = noise(1, _TOKENS, _WIDTH, like=_LIKE), rope_tables(_TOKENS, _WIDTH // _HEADS, _LIKE.device)
        fused = thinker.apply(kernels, thinker.Network(weights_of(probe), *rope).packed(kernels, x, precision), x)
        return fused, emulated(probe, precision, kernels.instruction_set)(x, 0, rope), probe(x.double(), 0, rope)

    check_once(f"Thinker ({kernels.name}, {precision})", kernels, _LIKE, run)
    return kernels


def checked_for_groups() -> library.Library:
    kernels = library.current()

    def run() -> tuple[Tensor, Tensor, Tensor]:
        with torch.device("meta"):
            probe = GroupNetwork(144, 9, 1, expansion=4, groups=7, board=(5, 7), neighbours=True, norm_eps=1e-5)
        _fill(probe)
        c, regions = noise(1, _TOKENS, 144, like=_LIKE), _LIKE.new_zeros(1, 0, _TOKENS)

        def plain(c: Tensor) -> Tensor:
            return probe(c, 2 * c, regions.to(c.dtype))

        _, fused = groups.think(kernels, group_network_of(probe), c, c, c, regions, 1, 1)
        return fused, plain(c), plain(c.double())

    check_once(f"Thinker with groups ({kernels.name})", kernels, _LIKE, run)
    return kernels


def _fill(probe: nn.Module) -> None:
    weights = {name: noise(*w.shape, like=_LIKE) * w.shape[1] ** -0.5 for name, w in probe.named_parameters()}
    probe.load_state_dict(weights, assign=True)
