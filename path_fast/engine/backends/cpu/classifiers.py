"""The networks that read cells, on the CPU's kernels: a code encoder's, and any `Sequential` of that kind."""

from typing import Any

import torch
from torch import Tensor, nn

from ....kernels.cpu import library
from ....kernels.cpu.classifier import Layer, classify
from ....reference.code_encoder import CodeEncoder
from ...bypass import bypassed

_KINDS = (nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.Flatten, nn.Linear)


def classify_codes(encoder: CodeEncoder, cells: Tensor) -> Tensor:
    """`encoder.classify`. A ReLU and a maximum may change places."""
    convs: list[Any] = [encoder.first, *encoder.later]
    if not all(map(keeps_size, convs)):
        return encoder.classify(cells)
    layers = [Layer(conv, pool=conv is not convs[-1]) for conv in convs]
    layers += [Layer(encoder.hidden), Layer(encoder.head, relu=False)]
    return classify(library.current(), layers, cells).to(cells.dtype)


def layers_of(network: nn.Sequential) -> list[Layer] | None:
    """None unless the kernels compute just what its forward would."""
    if bypassed(network, "", lambda _, module: type(module) in _KINDS):
        return None
    layers: list[Layer] = []
    is_flat = False
    for module in network:
        last = layers[-1] if layers else None
        if (isinstance(module, nn.Linear) and is_flat) or (keeps_size(module) and not is_flat):
            layers.append(Layer(module, relu=False))  # type: ignore[arg-type]
        elif last and isinstance(module, nn.BatchNorm2d) and _is_fixed(module) and not (last.norm or last.relu):
            layers[-1] = last._replace(norm=module)
        elif last and isinstance(module, nn.ReLU):
            layers[-1] = last._replace(relu=True)
        elif last and isinstance(module, nn.MaxPool2d) and _halves(module) and last.relu and not (last.pool or is_flat):
            layers[-1] = last._replace(pool=True)
        elif isinstance(module, nn.Flatten) and (module.start_dim, module.end_dim) == (1, -1):
            is_flat = True
        else:
            return None
    if len(layers) < 2 or not (isinstance(layers[0].module, nn.Conv2d) and isinstance(layers[-1].module, nn.Linear)):
        return None
    tensors = (tensor for layer in layers for tensor in layer.tensors())
    return layers if all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors) else None


def keeps_size(conv: nn.Module, sides: tuple[int, ...] = (3, 5)) -> bool:
    if not isinstance(conv, nn.Conv2d):
        return False
    is_plain = (conv.stride, conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    return is_plain and (conv.kernel_size, conv.padding) in [((side, side), (side // 2, side // 2)) for side in sides]


def _is_fixed(norm: nn.BatchNorm2d) -> bool:
    return norm.affine and norm.running_mean is not None and not norm.training


def _halves(pool: nn.MaxPool2d) -> bool:
    return (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode) == (2, 2, 0, 1, False)
