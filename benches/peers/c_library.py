"""cuferry's C library, called through ctypes with `DLTensor`s that are built beforehand."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path

import torch

from arrays import Arrays, End
from trial import Call, wall_clock

GPU_NUMBER = 0
DL_CPU, DL_CUDA = 1, 2
DL_INT, DL_UINT, DL_FLOAT = 0, 1, 2
DL_CODES = {torch.bfloat16: 4, torch.float8_e4m3fn: 10, torch.float8_e5m2: 12}


class DLTensor(ctypes.Structure):
    """DLPack's, with its device and its type written out."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Options(ctypes.Structure):
    """`cuferry_options`."""

    _fields_ = (
        ("stream", c_void_p),
        ("non_blocking", c_int),
        ("skip_negative", c_int),
        ("route", c_char_p),
        ("src_rows", POINTER(DLTensor)),
        ("dst_rows", POINTER(DLTensor)),
        ("scale", POINTER(DLTensor)),
        ("shift", POINTER(DLTensor)),
    )


def describe(tensor: torch.Tensor) -> DLTensor:
    """A tensor's description, which does not keep it alive."""
    dtype, axes = tensor.dtype, c_int64 * tensor.dim()
    code = DL_FLOAT if dtype.is_floating_point else DL_INT if dtype.is_signed else DL_UINT
    return DLTensor(
        data=tensor.data_ptr(),
        device_type=DL_CUDA if tensor.is_cuda else DL_CPU,
        ndim=tensor.dim(),
        code=DL_CODES.get(dtype, code),
        bits=8 * dtype.itemsize,
        lanes=1,
        shape=axes(*tensor.shape),
        strides=axes(*tensor.stride()),
    )


class CLibrary:
    """The loaded library, with the first GPU open."""

    def __init__(self, path: Path) -> None:
        self.library, self.device = ctypes.CDLL(str(path.resolve())), c_void_p()
        self.library.cuferry_last_error.restype = c_char_p
        self.check(self.library.cuferry_open(GPU_NUMBER, byref(self.device)))

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.library.cuferry_last_error().decode())

    def close(self) -> None:
        self.check(self.library.cuferry_close(self.device))

    def copy(self, arrays: Arrays) -> Call:
        """A blocking `cuferry_copy`, for use while `arrays` lives."""

        def rows(end: End, turn: int) -> object:
            return ctypes.pointer(describe(end.sets[turn % len(end.sets)])) if end.sets else None

        turns = range(max(len(arrays.src.sets), len(arrays.dst.sets), 1))
        options = [
            byref(Options(src_rows=rows(arrays.src, turn), dst_rows=rows(arrays.dst, turn))) for turn in turns
        ]
        src, dst = byref(describe(arrays.src.array)), byref(describe(arrays.dst.array))
        # Every argument is a ctypes pointer already, and `argtypes` would only add to the call's time.
        function, device = self.library.cuferry_copy, self.device

        def copy(turn: int) -> None:
            if status := function(device, src, dst, options[turn % len(options)]):
                self.check(status)

        return wall_clock(copy)
