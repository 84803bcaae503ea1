"""Loads a safetensors file."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _native
from ._libraries import dtype_name
from ._memory import gpu_number

# Tensors share an allocation up to this many elements. One for each would take a third as long as the reading.
SHARED_ELEMENTS = 1 << 27


def groups(views: dict[str, _native.View]) -> Iterator[list[str]]:
    """The names of the tensors in each allocation."""
    group: list[str] = []
    elements = 0
    for name, view in views.items():
        if group and elements + math.prod(view.shape) > SHARED_ELEMENTS:
            yield group
            group, elements = [], 0
        group.append(name)
        elements += math.prod(view.shape)
    yield from [group] if group else []


def load_safetensors(
    path: str | os.PathLike[str],
    device: int | str = 0,
    *,
    slices: Mapping[str, Any] | Callable[[str, tuple[int, ...]], Any] | None = None,
    dtype: Any = None,
) -> dict[str, _native.Array]:
    """Loads each tensor of a file to a GPU, or with `device="cpu"` to the host. Each result exports DLPack.

    `slices` gives a tensor's index, by its name or as a function of its name and shape; None is all of it. Only
    those parts are read. With `dtype`, the tensors of 16, 32 and 64 bit floats are converted to that.
    Neighbours share an allocation of a few hundred megabytes, which is freed when the last of them goes.
    """
    if isinstance(device, str) and device != "cpu":
        raise ValueError(f'the device is a number or "cpu", not "{device}"')
    memory, gpu = ("pageable", 0) if isinstance(device, str) else ("device", gpu_number(device))
    # This raises FileNotFoundError and its kin.
    os.stat(path)
    views = dict(_native.read_safetensors(path))
    if isinstance(slices, Mapping) and (unknown := slices.keys() - views.keys()):
        raise ValueError(f"{os.fspath(path)} has no tensor {min(unknown)!r}")
    for name, view in views.items():
        index = slices(name, view.shape) if callable(slices) else (slices or {}).get(name)
        views[name] = view if index is None else view[index]

    def wanted(view: _native.View) -> tuple[tuple[int, ...], str]:
        converts = dtype is not None and view.dtype in ("float64", "float32", "float16", "bfloat16")
        return view.shape, dtype_name(dtype) if converts else view.dtype

    loaded: dict[str, _native.Array] = {}
    for names in groups(views):
        loaded.update(zip(names, _native.allocate([wanted(views[name]) for name in names], memory, gpu)))
    _native.copy_many(zip(views.values(), loaded.values()), stream=-1)
    return loaded
