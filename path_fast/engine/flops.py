"""What thinking costs: 2 FLOPs to a multiply-add, in products and attention only."""

import torch

from ..reference import Thinker
from ..reference.blocks import Network
from .core import group_network_of


def supervision_step_flops(thinker: Thinker, tokens: int) -> int:
    width = thinker.hidden_size
    if thinker.groups:
        update = group_network_of(thinker.L_level).flops(torch.empty(0, tokens, width), thinker.regions)
        return thinker.h_cycles * (thinker.l_cycles + 1) * update

    def of_a_call(network: Network) -> int:
        # MLP-T's weights meet every channel, and all others every token.
        products = sum(w.numel() * (width if ".mlp_t." in name else tokens) for name, w in network.named_parameters())
        return 2 * products + (0 if thinker.mlp_t_tokens else len(network.layers) * 4 * tokens**2 * width)

    return thinker.h_cycles * (
        thinker.l_cycles * of_a_call(thinker.L_level) + of_a_call(thinker.H_level or thinker.L_level)
    )
