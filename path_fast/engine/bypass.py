"""Kernels read a module's weights and never call it. This finds whatever would be left out that way."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as every_module

from ..reference import blocks, groups

_BLOCK_PARTS = [blocks.Network, nn.ModuleList, blocks.Block, blocks.Attention, blocks.SwiGLU, blocks.Linear]
_BLOCK_PARTS += [groups.GroupNetwork, groups.GroupBlock, groups.HeadMLP]


def computes_as_its_base(subclass: type[blocks.Network]) -> type[blocks.Network]:
    """Marks one of our own that only takes other arguments. Any other subclass may compute something else."""
    _BLOCK_PARTS.append(subclass)
    return subclass


def bypassed(root: nn.Module, prefix: str, is_known: Callable[[str, nn.Module], bool]) -> str | None:
    """A hook, or a layer that is not what the kernels take it for. Either may come at any time, as a LoRA does."""
    if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        return "there is a hook on every module"
    if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
        return "a transform of torch.func is active"
    for name, module in root.named_modules(prefix=prefix):
        if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
            return f"{name} has a hook"
        if "_orig_mod" in module._modules:  # torch.compile's wrapper computes what lies inside it
            continue
        if not is_known(name, module):
            return f"{name} is of the unknown class {type(module).__name__}"
        if "forward" in module.__dict__:
            return f"the forward of {name} has been replaced"
    return None


def bypassed_in_network(network: Any, name: str) -> str | None:
    """For a `Network` or a `GroupNetwork`."""
    if cause := bypassed(network, name, lambda _, module: type(module) in _BLOCK_PARTS):
        return cause
    if len(network.layers) == 0 or any(block.norm_eps != network.layers[0].norm_eps for block in network.layers):
        return f"{name} has no layers, or they differ in their norm_eps"
    return None
