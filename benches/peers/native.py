"""CUB's batched copy and the driver's own, through the library built from native.cu."""

import ctypes
import math
from ctypes import POINTER, byref, c_char_p, c_double, c_size_t, c_void_p
from pathlib import Path

import torch

from cases import Axis, Case
from trial import GPU, Call, Unsupported, allocate

MOST_PIECES = 1 << 22
INT32_MAX = 2**31 - 1


class Native:
    """The loaded library."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path.resolve()))
        seconds, pointer, size = POINTER(c_double), c_void_p, c_size_t
        self.library.cub_copy.argtypes = [seconds, pointer, POINTER(size), pointer, pointer, pointer, size]
        self.library.driver_copy.argtypes = [
            seconds,
            size,
            size,
            size,
            pointer,
            size,
            size,
            pointer,
            size,
            size,
        ]
        self.library.cub_copy.restype = self.library.driver_copy.restype = c_char_p

    def run(self, function: str, *arguments: object) -> float:
        """Calls a function of the library, and returns the seconds that it measured."""
        seconds = c_double()
        if error := getattr(self.library, function)(byref(seconds), *arguments):
            raise RuntimeError(error.decode())
        return seconds.value

    def batched(self, sources: list[torch.Tensor], targets: list[torch.Tensor], sizes: torch.Tensor) -> Call:
        """CUB on pieces of `sizes`. Each side rotates among its tables of addresses, which are on the device."""
        sizes, needed = sizes.to(GPU, torch.int32), c_size_t()

        def copy(scratch: int | None, turn: int) -> float:
            tables = sources[turn % len(sources)], targets[turn % len(targets)], sizes
            return self.run("cub_copy", scratch, byref(needed), *(t.data_ptr() for t in tables), len(sizes))

        copy(None, 0)
        scratch = allocate("device", max(needed.value, 1))
        return lambda turn: copy(scratch.data_ptr(), turn)

    def cub(self, case: Case) -> Call:
        """CUB on a case, with a piece for each contiguous run."""
        run, axes = case.runs()
        count, memory = math.prod(axis.extent for axis in axes), (case.src.memory, case.dst.memory)
        if "pageable" in memory or "device" not in memory:
            raise Unsupported("it needs the device on a side, and pageable memory on neither")
        if count > MOST_PIECES or run > INT32_MAX:
            raise Unsupported(f"{count} pieces of {run} bytes")

        def tables(end: int) -> list[torch.Tensor]:
            side, allocation = [(case.src, case.trial.src), (case.dst, case.trial.dst)][end]

            def table(rows: torch.Tensor | None) -> torch.Tensor:
                addresses = torch.tensor([allocation.data_ptr() + side.offset], device=GPU)
                for number, axis in enumerate(axes):
                    steps = torch.arange(axis.extent) if rows is None or number > 0 else rows
                    addresses = (addresses[:, None] + steps.to(GPU) * axis.strides[end]).flatten()
                return addresses

            return [table(rows) for rows in side.sets] or [table(None)]

        return self.batched(tables(0), tables(1), torch.full([count], run))

    def driver(self, case: Case) -> Call:
        """The driver on a case that fits one 1D, 2D or 3D call."""
        run, axes = case.runs()
        if case.picked or len(axes) > 2:
            raise Unsupported("it does not fit one call")
        rows = axes[-1] if axes else Axis(1, (run, run))
        planes = axes[0] if len(axes) == 2 else None
        arguments = [run, rows.extent, planes.extent if planes else 1]
        for end, (side, allocation) in enumerate([(case.src, case.trial.src), (case.dst, case.trial.dst)]):
            pitch = rows.strides[end]
            plane = planes.strides[end] if planes else pitch * rows.extent
            if axes and (not run <= pitch <= INT32_MAX or plane % pitch or plane < pitch * rows.extent):
                raise Unsupported("its strides are not pitches")
            arguments += [allocation.data_ptr() + side.offset, pitch, plane // pitch]
        return lambda _: self.run("driver_copy", *arguments)
