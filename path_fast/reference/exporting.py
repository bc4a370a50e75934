"""What `torch.export` needs, so that a program holds standard operators and loads where path_fast is not installed."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Output = TypeVar("Output", bound=tuple[Any, ...])
_twins: dict[type, type] = {}


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    """A change of mode is no standard operator."""
    return nullcontext() if torch.compiler.is_exporting() else torch.autocast(like.device.type, enabled=False)


def saved_as_tuple(named: type[Output]) -> type[Output]:
    """A program that returns a named tuple loads only where its class is registered. A twin is saved as a plain one."""
    twin = type(named.__name__, (tuple,), {"__getattr__": lambda self, name: getattr(named(*self), name)})
    pytree.register_pytree_node(
        twin,
        lambda items: (list(items), None),
        lambda items, _: twin(items),
        serialized_type_name="builtins.tuple",
        flatten_with_keys_fn=lambda items: ([(pytree.SequenceKey(n), each) for n, each in enumerate(items)], None),
    )
    pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE["builtins.tuple"] = tuple  # which registering has just taken over
    _twins[named] = twin
    return named


def exportable(output: Output) -> Output:
    if not torch.compiler.is_exporting() or torch.compiler.is_dynamo_compiling() or type(output) not in _twins:
        return output
    return _twins[type(output)](map(exportable, output))
