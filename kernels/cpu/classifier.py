"""Launcher of csrc/cpu/painter/classifier.h: a small convolutional network on many small pictures, as one call."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from . import api
from .library import Library
from .packed import as_floats, cached, empty, pack


class Layer(NamedTuple):
    """A convolution of side 3 or 5 that keeps the picture's size, or a linear layer on the flattened picture.

    In turn there follow a BatchNorm in eval mode, a ReLU, and a 2 × 2 maximum, which needs the ReLU.
    """

    module: nn.Conv2d | nn.Linear
    norm: nn.BatchNorm2d | None = None
    relu: bool = True
    pool: bool = False

    def tensors(self) -> list[Tensor]:
        module, norm = self.module, self.norm
        of_norm = () if norm is None else (norm.weight, norm.bias, norm.running_mean, norm.running_var)
        return [tensor for tensor in (module.weight, module.bias, *of_norm) if tensor is not None]

    @property
    def ending(self) -> int:
        return api.RELU_POOL if self.pool else api.RELU if self.relu else api.PLAIN


def classify(library: Library, layers: Sequence[Layer], pictures: Tensor) -> Tensor:
    """(batch, channels, height, width) to (batch, outputs). The last layer is linear."""
    batch, _, height, width = pictures.shape
    flops = _flops(layers, *pictures.shape[1:])
    weights = [tensor for layer in layers for tensor in layer.tensors()]
    variant = tuple((layer.ending, layer.norm and layer.norm.eps) for layer in layers)
    classifier = cached(library, weights, variant, lambda: pack(library, "pack_classifier", _packing(layers)))
    out = empty(batch, len(layers[-1].module.weight))
    arguments = api.Classify(classifier, as_floats(pictures.permute(0, 2, 3, 1)), batch, height, width, out)
    library.call("classify", arguments, {"reading cells": batch * flops})
    return out


def _flops(layers: Sequence[Layer], channels: int, height: int, width: int) -> int:
    """For one picture. It also checks the sizes, which the kernels take on trust."""
    flops = 0
    for layer in layers:
        weight = layer.module.weight
        if weight.dim() == 2:
            channels, height, width = channels * height * width, 1, 1
        if channels != weight.shape[1] or height * width == 0:
            raise ValueError(f"a layer of {weight.shape[1]} inputs got {height} × {width} pixels of {channels}")
        flops += 2 * height * width * weight.numel()
        channels, height, width = len(weight), height >> layer.pool, width >> layer.pool
    return flops


def _packing(layers: Sequence[Layer]) -> api.PackClassifier:
    folded = list(_folded(layers))
    described = (
        api.Layer(api.FilterShape(*weight.shape[:3], 1), layer.ending)
        for layer, (weight, _) in zip(layers, folded, strict=True)
    )
    weights = [as_floats(tensor) for pair in folded for tensor in pair]
    return api.PackClassifier((api.Layer * len(layers))(*described), len(layers), weights)


def _folded(layers: Sequence[Layer]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each as the weight and the bias of a convolution."""
    channels = 1
    for module, norm, *_ in layers:
        weight = module.weight.detach()
        bias = weight.new_zeros(len(weight)) if module.bias is None else module.bias.detach()
        if weight.dim() == 2:  # PyTorch flattens a picture channel by channel, and the kernels pixel by pixel
            weight = weight.unflatten(1, (channels, -1)).mT.flatten(1)[:, :, None, None]
        if norm is not None:
            assert norm.running_mean is not None
            assert norm.running_var is not None
            scale = norm.weight.detach().double() * (norm.running_var.double() + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = (bias - norm.running_mean.double()) * scale + norm.bias.detach()
        channels = len(weight)
        yield weight, bias
