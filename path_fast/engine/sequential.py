"""Runs a small convolutional classifier on the fastest kernels that can take it."""

import torch
from torch import Tensor, nn

from ..kernels.cpu import library
from ..kernels.cpu.classifier import classify
from .backends import Options, Request, choose
from .backends.cpu.classifiers import layers_of


def run_sequential(network: nn.Sequential, pictures: Tensor) -> Tensor:
    """`network(pictures)`. There are kernels for a CPU, in fp32 and eval mode, without a gradient."""
    fits = pictures.is_cpu and pictures.dtype == torch.float32 and pictures.dim() == 4 and not network.training
    if not fits or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return network(pictures)
    layers = layers_of(network)
    if layers is None or choose(Request("paint", Options(), pictures.device, pictures.dtype)).name != "cpu":
        return network(pictures)
    return classify(library.current(), layers, pictures)
