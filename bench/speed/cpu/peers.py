"""A module on each runtime that a user could take, in each precision that the processor has.

A peer is made in two steps, so that the memory of its converter is not counted as its own.
"""

import copy
import functools
import importlib.util
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from path_fast import reference
from path_fast.kernels.cpu import library

# Otherwise these packages report their use to their makers.
os.environ.setdefault("CI", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class OneCall(nn.Module):
    """The network with its RoPE tables as constants."""

    def __init__(self, thinker: reference.Thinker, c: Tensor) -> None:
        super().__init__()
        self.network, self.rope = thinker.L_level, thinker.rope_tables(c)

    def forward(self, state: Tensor, injection: Tensor) -> Tensor:
        return self.network(state, injection, self.rope)


class Peer(NamedTuple):
    runtime: str
    precision: str
    load: Callable[[], Callable[..., Any]]
    taking: Callable[[Tensor], Any]  # an input, as that takes it
    compiles: bool = False  # at its first call, so its memory cannot be told from the compiler's

    @property
    def name(self) -> str:
        return f"{self.runtime}, {self.precision}"


def precisions() -> list[str]:
    """Those in floating point."""
    return ["fp32", "bf16"] if library.current().instruction_set.has_bf16 else ["fp32"]


def _has(*packages: str) -> bool:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        warnings.warn(f"a peer is left out, since {missing[0]} is not installed", stacklevel=2)
    return not missing


def _in_bf16(tensor: Tensor) -> Tensor:
    return tensor.bfloat16() if tensor.is_floating_point() else tensor


def in_pytorch(module: nn.Module, int8: bool = False, tuned: bool = False) -> Iterator[Peer]:
    """Compiled with freezing, which packs the weights. `tuned` adds max-autotune, which takes minutes."""

    def own(precision: str) -> nn.Module:
        return copy.deepcopy(module).to(torch.bfloat16 if precision == "bf16" else torch.float32)

    def compiled(precision: str, change: Callable[[Any], Any] = lambda same: same, **options: Any) -> Any:
        return torch.compile(change(own(precision)), dynamic=False, options={"freezing": True, **options})

    def on_zentorch(precision: str) -> Any:
        import zentorch  # noqa: F401 (it registers the backend)

        return torch._inductor.config.patch(freezing=True)(
            torch.compile(own(precision), dynamic=False, backend="zentorch")
        )

    def quantised(plain: nn.Module) -> nn.Module:
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

        for name, layer in list(plain.named_modules()):  # it knows only PyTorch's own class
            if isinstance(layer, reference.blocks.Linear):
                plain.set_submodule(name, stock := nn.Linear(*layer.weight.shape[::-1], bias=False))
                stock.weight = layer.weight
        quantize_(plain, Int8DynamicActivationInt8WeightConfig())
        return plain

    is_amd = torch.cpu.get_capabilities().get("cpu_name", "").startswith("AMD") and _has("zentorch")
    for precision in precisions():
        taking = _in_bf16 if precision == "bf16" else torch.as_tensor
        yield Peer("eager", precision, functools.partial(own, precision), taking)
        yield Peer("torch.compile", precision, functools.partial(compiled, precision), taking, True)
        if is_amd:
            yield Peer("zentorch", precision, functools.partial(on_zentorch, precision), taking, True)
    if precision == "bf16":
        yield Peer(
            "torch.compile under autocast",
            "bf16",
            lambda: torch.autocast("cpu")(compiled("fp32")),
            torch.as_tensor,
            True,
        )
    if tuned:
        yield Peer(
            "torch.compile with max-autotune", precision, lambda: compiled(precision, max_autotune=True), taking, True
        )
    if int8 and _has("torchao"):
        yield Peer("torchao", "int8", lambda: compiled(precision, quantised, max_autotune=tuned), taking, True)


def exported(
    module: nn.Module, samples: Sequence[Sequence[Tensor]], folder: Path, int8: bool = False
) -> Iterator[Peer]:
    """Through ONNX. Each runtime has its own quantiser, and `samples` are real inputs to calibrate one."""
    if not _has("onnxruntime", "onnxscript", "openvino", "nncf"):
        return
    import nncf
    import onnx
    import openvino
    from onnxruntime.quantization import QuantType, quantize_dynamic

    exact, dynamic, static = folder / "fp32.onnx", folder / "int8.onnx", folder / "int8.xml"
    onnx.save(model := torch.onnx.export(module.eval(), tuple(samples[0]), verbose=False).model_proto, exact)
    yield Peer("ONNX Runtime", "fp32", lambda: _in_onnx_runtime(exact), Tensor.numpy)
    for precision in precisions():
        yield Peer("OpenVINO", precision, functools.partial(_in_openvino, exact, precision), Tensor.numpy)
    if not int8:
        return

    del model.graph.value_info[:]  # the quantiser transposes weights, and would trip over their recorded shapes
    saturates = library.current().instruction_set.short_sums
    quantize_dynamic(model, dynamic, per_channel=True, reduce_range=saturates, weight_type=QuantType.QInt8)
    yield Peer("ONNX Runtime", "int8", lambda: _in_onnx_runtime(dynamic), Tensor.numpy)

    data = nncf.Dataset(samples, lambda sample: [each.numpy() for each in sample])
    options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(samples)}
    openvino.save_model(
        nncf.quantize(openvino.Core().read_model(exact), data, **options), static, compress_to_fp16=False
    )
    yield Peer(
        "OpenVINO", "int8", lambda: _in_openvino(static, precision), Tensor.numpy
    )  # like ours, with bf16 beside it


def _in_onnx_runtime(file: Path) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda *given: session.run(None, dict(zip(names, given, strict=True)))[0]


def _in_openvino(file: Path, precision: str) -> Callable[..., Any]:
    import openvino

    config = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision],
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(file, "CPU", config).create_infer_request()
    return lambda *given: request.infer(list(given), share_inputs=True)[0]
