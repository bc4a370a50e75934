"""Mirrors csrc/cpu/api.h, which says what each field means."""

import ctypes
import math
from collections.abc import Iterator
from ctypes import c_float, c_int, c_int64, c_uint64, c_void_p
from typing import Any

import torch
from torch import Tensor

DONE, INTERRUPTED, OUT_OF_MEMORY = range(3)
FORMATS = ("fp32", "bf16", "int8")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
STAGES = (
    "QKV",
    "attention",
    "out",
    "token MLP",
    "gate and up",
    "down",
    "norm",
    "quantise",
    "weight gradients",
    "pack",
    "groups",
)
BLOCK_SIDE, MOMENT_ROWS, GROUP_MULTIPLE = 24, 4, 16
FINGERPRINT_BYTES = 16 << 10
PLAIN, RELU, RELU_POOL, SILU_POOL = range(4)
KERNELS = ("conv", "combine", "group_affine", "self_attention", "enlarge")
IN_SCRATCH = -1


def _fields(**kinds: Any) -> list[tuple[str, Any]]:
    return list(kinds.items())


def address(tensor: Tensor, is_picture: bool = False) -> int:
    is_known = tensor.dtype == torch.float32 or (is_picture and tensor.dtype == torch.bfloat16)
    if not (is_known and tensor.is_cpu and tensor.is_contiguous()):
        raise TypeError(f"the CPU kernels take contiguous float32 tensors, not {tensor.dtype} on {tensor.device}")
    return tensor.data_ptr()


def parts_of_combine(pixels: int) -> int:
    """For which it gives moments."""
    return math.ceil(pixels / (BLOCK_SIDE * MOMENT_ROWS))


def check_depth(rounds: int, l_cycles: int) -> None:
    if max(rounds, l_cycles) >= 2**31:  # ctypes would wrap it around
        raise ValueError(f"a think takes fewer than 2³¹ rounds and cycles, got {rounds} and {l_cycles}")


class Struct(ctypes.Structure):
    """A field takes a tensor or a list of them in place of a pointer. They live for as long as the struct does."""

    has_pictures = False  # which may be in bfloat16

    def __init__(self, *args: Any, **named: Any) -> None:
        self._given = (args, named)
        super().__init__(*map(self._raw, args), **{name: self._raw(value) for name, value in named.items()})

    def pointees(self) -> Iterator[tuple[int, Tensor | c_void_p]]:
        """Each tensor and pointer that it was given, also within other structs, after its field's place in bytes."""
        args, named = self._given
        for name, value in (*zip((field[0] for field in self._fields_), args, strict=False), *named.items()):
            if isinstance(value, Struct):
                yield from ((getattr(type(self), name).offset + place, each) for place, each in value.pointees())
            elif isinstance(value, Tensor | c_void_p):
                yield getattr(type(self), name).offset, value

    def _raw(self, value: Any) -> Any:
        if isinstance(value, list):
            return ctypes.cast((c_void_p * len(value))(*map(address, value)), c_void_p)
        return address(value, self.has_pictures) if isinstance(value, Tensor) else value


class TaskTime(ctypes.Structure):
    _fields_ = _fields(region=c_int64, job=c_int64, phase=c_int64, seats=c_int64, nanoseconds=c_int64)


class Trace(ctypes.Structure):
    _fields_ = _fields(tasks=ctypes.POINTER(TaskTime), room=c_int64, count=c_int64, regions=c_int64)


class Host(Struct):
    _fields_ = _fields(
        threads=c_int,
        cores=c_int,
        parallel=c_void_p,
        save_thread=c_void_p,
        restore_thread=c_void_p,
        check_signals=c_void_p,
        nanoseconds=c_void_p,
        trace=c_void_p,
    )


class Fingerprint(Struct):
    _fields_ = _fields(buffers=ctypes.POINTER(c_void_p), bytes=ctypes.POINTER(c_int64), count=c_int, out=c_void_p)


class Shape(Struct):
    _fields_ = _fields(layers=c_int, width=c_int, inner=c_int, heads=c_int, mixer_tokens=c_int, mixer_inner=c_int)


class PackNetwork(Struct):
    _fields_ = _fields(shape=Shape, format=c_int, weights=c_void_p, in_fp32=ctypes.c_char_p, packed=c_void_p)


class Batch(Struct):
    _fields_ = _fields(puzzles=c_int, tokens=c_int, cos=c_void_p, sin=c_void_p)


class Dynamics(Struct):
    _fields_ = _fields(norm_eps=c_float, step_size=c_float, noise_scale=c_float)


class Think(Struct):
    _fields_ = _fields(
        z_network=c_void_p,
        y_network=c_void_p,
        z_dynamics=Dynamics,
        y_dynamics=Dynamics,
        batch=Batch,
        rounds=c_int,
        l_cycles=c_int,
        c=c_void_p,
        y=c_void_p,
        z=c_void_p,
        y_out=c_void_p,
        z_out=c_void_p,
        eps=c_float,
        smallest_normal=c_float,
        seed=c_uint64,
    )


class Pass(Struct):
    _fields_ = _fields(
        network=c_void_p,
        batch=Batch,
        norm_eps=c_float,
        given=c_void_p,
        out=c_void_p,
        tape=c_void_p,
        weight_grads=c_void_p,
        accumulate=c_int,
    )


class GroupShape(Struct):
    _fields_ = _fields(
        **dict.fromkeys(("layers", "tokens", "heads", "features", "inner", "groups", "regions", "columns"), c_int)
    )


class GroupThink(Struct):
    _fields_ = _fields(
        shape=GroupShape,
        weights=c_void_p,
        norm_eps=c_float,
        **dict.fromkeys(("puzzles", "rounds", "l_cycles"), c_int),
        **dict.fromkeys(
            ("c", "y", "z", "regions", "y_out", "z_out", "y_grad", "z_grad", "c_grad", "weight_grads"), c_void_p
        ),
    )


class GroupAdvance(Struct):
    _fields_ = _fields(
        think=GroupThink,
        **dict.fromkeys(("sources", "targets", "heads"), c_void_p),
        outputs=c_int,
        **dict.fromkeys(("logits", "answers", "likeliest", "runner_up", "dead_ends", "movements"), c_void_p),
    )


class FilterShape(Struct):
    _fields_ = _fields(outputs=c_int, inputs=c_int, side=c_int, stride=c_int)


class PackFilter(Struct):
    _fields_ = _fields(shape=FilterShape, format=c_int, weight=c_void_p, packed=c_void_p)


class Source(Struct):
    has_pictures = True
    _fields_ = _fields(
        x=c_void_p,
        skip=c_void_p,
        control=c_void_p,
        affine=c_void_p,
        height=c_int,
        width=c_int,
        x_channels=c_int,
        skip_channels=c_int,
        control_step=c_int,
        upsample=c_int,
        linear=c_int,
    )


class Conv(Struct):
    has_pictures = True
    _fields_ = _fields(
        filter=c_void_p,
        shortcut=c_void_p,
        source=Source,
        shortcut_source=Source,
        bias=c_void_p,
        extra_bias=c_void_p,
        residual=c_void_p,
        pictures=c_int,
        height=c_int,
        width=c_int,
        ending=c_int,
        out=c_void_p,
        moments=c_void_p,
    )


class Combine(Struct):
    has_pictures = True
    _fields_ = _fields(
        values=c_void_p,
        affine=c_void_p,
        bias=c_void_p,
        addend=c_void_p,
        pictures=c_int,
        pixels=c_int,
        channels=c_int,
        addend_step=c_int,
        out=c_void_p,
        moments=c_void_p,
        format=c_int,
    )


class Moments(Struct):
    _fields_ = _fields(sums=c_void_p, parts=c_int, channels=c_int)


class GroupAffine(Struct):
    _fields_ = _fields(
        x=Moments,
        skip=Moments,
        weight=c_void_p,
        bias=c_void_p,
        pictures=c_int,
        pixels=c_int,
        groups=c_int,
        eps=c_float,
        affine=c_void_p,
    )


class NormGradient(Struct):
    _fields_ = _fields(
        norm=GroupAffine, x=c_void_p, grad=c_void_p, x_grad=c_void_p, parameter_grads=c_void_p, sums=c_void_p
    )


class FilterGradient(Struct):
    _fields_ = _fields(source=Source, grad=Source, pictures=c_int, shares=c_int, out=c_void_p)


class Enlarge(Struct):
    has_pictures = True
    _fields_ = _fields(
        given=c_void_p, pictures=c_int, side=c_int, channels=c_int, new_side=c_int, out=c_void_p, format=c_int
    )


class Layer(Struct):
    _fields_ = _fields(shape=FilterShape, ending=c_int)


class PackClassifier(Struct):
    _fields_ = _fields(layers=ctypes.POINTER(Layer), count=c_int, weights=c_void_p, packed=c_void_p)


class Classify(Struct):
    _fields_ = _fields(classifier=c_void_p, given=c_void_p, pictures=c_int, height=c_int, width=c_int, out=c_void_p)


class SelfAttention(Struct):
    has_pictures = True
    _fields_ = _fields(qkv=c_void_p, pictures=c_int, tokens=c_int, width=c_int, heads=c_int, format=c_int, out=c_void_p)


class Link(ctypes.Structure):
    _fields_ = _fields(field=c_int, buffer=c_int, offset=c_int64)


class Step(ctypes.Structure):
    _fields_ = _fields(kernel=c_int, arguments=c_void_p, links=ctypes.POINTER(Link), link_count=c_int)


class Buffer(ctypes.Structure):
    _fields_ = _fields(data=c_void_p, step=c_int64)


class Replay(Struct):
    _fields_ = _fields(
        steps=ctypes.POINTER(Step),
        step_count=c_int,
        buffers=ctypes.POINTER(Buffer),
        pictures=c_int,
        most_a_pass=c_int,
        scratch=c_void_p,
        scratch_bytes=c_int64,
    )
