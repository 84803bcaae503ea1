"""Moves arrays to, from and within NVIDIA GPUs by the fastest route.

An array is anything with DLPack: PyTorch's, CuPy's, JAX's or NumPy's, with any strides, in any kind of memory.
"""

import atexit
import os
from typing import Any

from . import _native
from ._memory import Registration, compressed, pinned, register
from ._native import Array, Compressed, View, copy, copy_many, explain, has_driver, synchronize
from ._safetensors import load_safetensors

__version__ = _native.VERSION
__all__ = [
    "Array",
    "Compressed",
    "Registration",
    "View",
    "compressed",
    "copy",
    "copy_many",
    "explain",
    "has_driver",
    "load_safetensors",
    "pinned",
    "register",
    "synchronize",
    "view",
]


def view(array: Any) -> View:
    """A lazy view of an array, or of the stack of a list of arrays of one shape, dtype and strides.

    Index it as in NumPy, with at most two index arrays of one axis each, and pass the result to `copy`.
    """
    return View(array)


atexit.register(_native.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.after_fork)
