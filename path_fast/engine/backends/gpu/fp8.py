"""FP8 in plain PyTorch: the definition that the FP8 kernels are checked against."""

import copy
import functools

from torch import Tensor, nn

from ....kernels.quantized import STREAM_BLOCK, Quantized
from ....kernels.tiles import FP8_TILES
from ....reference.blocks import Network
from .plan import Plan


def rounded(matrix: Tensor, block: int) -> Tensor:
    return Quantized.of(matrix.flatten(0, -2), block).dequantized().view_as(matrix).to(matrix.dtype)


def emulated(network: Network, plan: Plan, head_dim: int) -> Network:
    """A copy that rounds both operands of the products that `plan` runs in FP8."""
    blocks = {"gate_up_proj": STREAM_BLOCK, "down_proj": FP8_TILES["gate_up"].cols // 2}
    if plan.fp8 == "all":
        blocks |= {"qkv_proj": STREAM_BLOCK, "o_proj": head_dim}
    network = copy.deepcopy(network)
    for name, layer in network.named_modules():
        if block := blocks.get(name.rpartition(".")[2]):
            layer.weight.data = rounded(layer.weight.data, layer.weight.shape[1])
            layer.register_forward_pre_hook(functools.partial(_round_input, block))
    return network


def _round_input(block: int, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return rounded(inputs[0], block)
