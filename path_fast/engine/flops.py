"""What thinking costs: 2 FLOPs to a multiply-add, in products and attention only."""

from ..reference import Thinker
from ..reference.blocks import Network


def supervision_step_flops(thinker: Thinker, tokens: int) -> int:
    width = thinker.hidden_size
    if thinker.groups:
        return thinker.h_cycles * (thinker.l_cycles + 1) * _of_groups(thinker, tokens)

    def of_a_call(network: Network) -> int:
        # MLP-T's weights meet every channel, and all others every token.
        products = sum(w.numel() * (width if ".mlp_t." in name else tokens) for name, w in network.named_parameters())
        return 2 * products + (0 if thinker.mlp_t_tokens else len(network.layers) * 4 * tokens**2 * width)

    return thinker.h_cycles * (
        thinker.l_cycles * of_a_call(thinker.L_level) + of_a_call(thinker.H_level or thinker.L_level)
    )


def _of_groups(thinker: Thinker, tokens: int) -> int:
    """One update. The table's zeros and its empty groups do not count, as the CPU's kernels skip them."""
    table, first = thinker.L_level.table, thinker.L_level.layers[0]
    groups = int(table.any(1).sum()) + thinker.regions
    memberships = int(table.count_nonzero()) + tokens * (thinker.regions > 0)
    mlp, taps = first.cell_mlp, 0 if first.neighbours is None else first.neighbours.weight.numel()
    of_an_item = thinker.num_heads * (mlp.gate_up_proj.weight.numel() + mlp.down_proj.weight.numel())
    products = (tokens + groups) * (of_an_item + mlp.mean_proj.weight.numel()) + tokens * thinker.num_heads * taps
    return 2 * len(thinker.L_level.layers) * (products + 2 * memberships * thinker.hidden_size)
