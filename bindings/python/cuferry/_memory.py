"""Host memory that the GPU can reach."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from . import _native
from ._libraries import NOT_IN_NUMPY, dtype_name


def pinned(shape: int | Sequence[int], dtype: Any = "float32", device: int = 0) -> Any:
    """A zeroed array in pinned host memory, which kernels and DMA reach directly.

    It is a NumPy array if NumPy itself has the dtype, and otherwise, as for "bfloat16", a `cuferry.Array`.
    `torch.from_dlpack` makes a pinned tensor of either. With no NVIDIA driver the memory is ordinary.
    """
    name = dtype_name(dtype)
    [array] = _native.allocate([(extents_of(shape), name)], "pinned", gpu_number(device))
    return array if name.startswith(NOT_IN_NUMPY) else numpy.asarray(_Owner(array))


def compressed(shape: int | Sequence[int], device: int = 0) -> _native.Compressed:
    """A table of bfloat16 zeros whose rows, along the last axis, lie compressed in pinned host memory.

    Index it and copy it like any view, in whole rows. Every bit comes back, and weights, keys and values cross the
    link in about 0.72 of their bytes.
    """
    return _native.Compressed(extents_of(shape), gpu_number(device))


def extents_of(shape: int | Sequence[int]) -> list[int]:
    extents = [operator.index(extent) for extent in (shape if isinstance(shape, Sequence) else (shape,))]
    if not all(0 <= extent < 1 << 63 for extent in extents):
        raise ValueError(f"{tuple(extents)} is not a shape")
    return extents


class _Owner:
    """The base of a NumPy array. Older NumPy would make one from DLPack read-only."""

    def __init__(self, array: _native.Array) -> None:
        self.array = array
        self.__array_interface__ = {
            "shape": array.shape,
            "typestr": numpy.dtype(array.dtype).str,
            "data": (array._address, False),
            "version": 3,
        }


def gpu_number(device: int) -> int:
    if not 0 <= operator.index(device) < 1 << 31:
        raise ValueError(f"there is no GPU {device}")
    return device


class Registration:
    """What `register` returns. The memory stays pinned whether or not this is kept."""

    def __init__(self, unpin: Callable[[], object]) -> None:
        self._unpin = unpin

    def close(self) -> None:
        """Waits for the copies in flight, and unpins the memory. It may wait for running kernels."""
        self._unpin()

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def register(array: Any, device: int = 0) -> Registration:
    """Pins a host array in place, until the result is closed or the array goes. With no driver it does nothing.

    Do not resize the array meanwhile. A PyTorch tensor counts as gone when this very tensor object is.
    """
    if isinstance(array, (list, tuple, _native.View)):
        raise TypeError(f"only an array can be registered, not a {type(array).__name__}")
    view, gpu = _native.View(array), gpu_number(device)
    if not _native.has_driver():
        return Registration(lambda: None)
    # A view of a NumPy array may go long before the memory does.
    while isinstance(array, numpy.ndarray) and isinstance(array.base, numpy.ndarray):
        array = array.base
    registration = _native.register(view, gpu)
    # A PyTorch tensor can be given another storage, and this one must last until it is unpinned.
    storage = array.untyped_storage() if hasattr(array, "untyped_storage") else None
    return Registration(weakref.finalize(array, lambda _: registration.close(), storage))
