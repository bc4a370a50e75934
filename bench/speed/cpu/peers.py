"""The Thinker's network in ONNX Runtime and OpenVINO, in fp32 and in int8 by each one's own quantiser.

A peer is made in two steps, so that the memory of its converter is not counted as its own.
"""

import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from path_fast import reference

Network = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of a state and an injection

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


def missing() -> list[str]:
    return [
        name for name in ("onnxruntime", "onnxscript", "openvino", "nncf") if importlib.util.find_spec(name) is None
    ]


def peers(
    network: OneCall, samples: list[tuple[Tensor, Tensor]], folder: Path
) -> Iterator[tuple[str, Callable[[], Network]]]:
    """Each one's name, and a function that loads it. `samples` are inputs from a real think, for calibration."""
    import nncf
    import onnx
    import openvino
    from onnxruntime.quantization import QuantType, quantize_dynamic

    exact, dynamic, static = folder / "fp32.onnx", folder / "int8.onnx", folder / "int8.xml"
    model = torch.onnx.export(network.eval(), samples[0], input_names=["state", "injection"], verbose=False).model_proto
    onnx.save(model, exact)
    yield "ONNX Runtime, fp32", lambda: _in_onnx_runtime(exact)
    yield "OpenVINO, fp32", lambda: _in_openvino(exact)

    del model.graph.value_info[:]  # the quantiser transposes weights, and would trip over their recorded shapes
    saturates = not any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni", "dot"))
    quantize_dynamic(model, dynamic, per_channel=True, reduce_range=saturates, weight_type=QuantType.QInt8)
    yield "ONNX Runtime, int8", lambda: _in_onnx_runtime(dynamic)

    data = nncf.Dataset(samples, lambda sample: {"state": sample[0].numpy(), "injection": sample[1].numpy()})
    options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(samples)}
    openvino.save_model(
        nncf.quantize(openvino.Core().read_model(exact), data, **options), static, compress_to_fp16=False
    )
    yield "OpenVINO, int8", lambda: _in_openvino(static)


def _in_onnx_runtime(file: Path) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda state, injection: session.run(None, {"state": state, "injection": injection})[0]


def _in_openvino(file: Path) -> Network:
    import openvino

    # It would take bf16 for fp32 where the processor has it.
    config = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(file, "CPU", config).create_infer_request()
    return lambda state, injection: request.infer([state, injection], share_inputs=True)[0]
