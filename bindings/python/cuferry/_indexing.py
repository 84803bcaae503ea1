"""Vets the integers and arrays of an index."""

import operator
from typing import Any

import numpy


def integer_or_array(item: Any, extent: int) -> Any:
    """An item as an int, or as an array of one axis in a type that copies take."""
    if isinstance(item, (list, tuple, range)):
        item = numpy.asarray(item) if len(item) else numpy.empty(0, numpy.int64)
    rank = len(getattr(item, "shape", ()))
    if rank > 1:
        raise IndexError(f"an index array has one axis, not {rank}; flatten it, and reshape the other array to match")
    if rank and isinstance(item, numpy.ndarray):
        return positions(item, extent)
    dtype = str(getattr(item, "dtype", "int64")).removeprefix("torch.")
    if rank:
        if dtype not in ("int32", "uint32", "int64"):
            raise IndexError(f"an index array is int32, uint32 or int64, not {dtype}")
        return item
    if isinstance(item, bool) or dtype == "bool":
        raise IndexError("a single bool is not an index")
    try:
        return operator.index(item)
    except TypeError:
        raise IndexError(f"a {type(item).__name__} is not an integer, a slice, ..., None or an index array") from None


def positions(array: Any, extent: int) -> Any:
    """The positions that a NumPy array names, which may be a mask."""
    if array.dtype in (numpy.int64, numpy.int32, numpy.uint32) and array.flags.aligned:
        return array
    if array.dtype.kind == "b":
        if len(array) != extent:
            raise IndexError(f"a mask of {len(array)} does not fit an axis of {extent}")
        return numpy.flatnonzero(array)
    if array.dtype.kind not in "iu":
        raise IndexError(f"an index array has integers or bools, not {array.dtype}")
    if array.dtype == numpy.uint64 and array.size and array.max() >= extent:
        raise IndexError(f"index {array.max()} is outside an axis of {extent}")
    return array.astype(numpy.int64)
