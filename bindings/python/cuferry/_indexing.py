"""NumPy's rules for an index, worked out on a shape alone."""

import operator
from typing import Any, NamedTuple

import numpy


class Resolved(NamedTuple):
    """What an index does to a view."""

    # For each axis: its first position, how many, and the step.
    spans: list[tuple[int, int, int]]
    # The axes that remain, in their new order. None is a new axis.
    order: list[int | None]
    # The index arrays, and the place in `order` of the first one's axis. A second one's follows it.
    axis: int
    arrays: list[Any]


def plain(item: Any) -> Any:
    """An item of an index as None, Ellipsis, a slice, an int, or an array of one axis."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, (bool, numpy.bool_)):
        raise IndexError("a single bool is not an index")
    if isinstance(item, (list, tuple, range)):
        item = numpy.asarray(item) if len(item) else numpy.empty(0, numpy.int64)
    rank = len(getattr(item, "shape", ()))
    if rank > 1:
        raise IndexError(f"an index array has one axis, not {rank}; flatten it, and reshape the other array to match")
    try:
        return item if rank else operator.index(item)
    except TypeError:
        raise IndexError(f"a {type(item).__name__} is not an integer, a slice, ..., None or an index array") from None


def positions(array: Any, extent: int) -> Any:
    """An index array in a type that copies take. A mask in a NumPy array gives its positions."""
    if not isinstance(array, numpy.ndarray):
        if str(getattr(array, "dtype", "int64")).removeprefix("torch.") not in ("int32", "uint32", "int64"):
            raise IndexError(f"an index array is int32, uint32 or int64, not {array.dtype}")
        return array
    if array.dtype.kind == "b":
        if len(array) != extent:
            raise IndexError(f"a mask of {len(array)} does not fit an axis of {extent}")
        return numpy.flatnonzero(array)
    if array.dtype.kind not in "iu":
        raise IndexError(f"an index array has integers or bools, not {array.dtype}")
    if array.dtype == numpy.uint64 and array.size and array.max() >= extent:
        raise IndexError(f"index {array.max()} is outside an axis of {extent}")
    is_usable = array.dtype in (numpy.int32, numpy.uint32, numpy.int64) and array.flags.aligned
    return array if is_usable else array.astype(numpy.int64)


def resolve(shape: list[int], index: Any) -> Resolved:
    """Applies an index to a shape."""
    items = [plain(item) for item in (index if isinstance(index, tuple) else (index,))]
    ellipses = sum(item is Ellipsis for item in items)
    named = len(items) - ellipses - sum(item is None for item in items)
    if ellipses > 1 or named > len(shape):
        raise IndexError(f"an index of {named} items and {ellipses} ellipses does not fit {len(shape)} axes")

    spans = [(0, extent, 1) for extent in shape]
    order: list[int | None] = []
    picked: dict[int, Any] = {}
    # For each integer and index array: its place in the index, and the axes that remain before it.
    advanced: list[tuple[int, int]] = []
    axis = 0
    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        if item is None:
            order.append(None)
        elif item is Ellipsis:
            order += range(axis, axis + len(shape) - named)
            axis += len(shape) - named
        elif isinstance(item, slice):
            kept = range(*item.indices(shape[axis]))
            spans[axis] = (max(kept.start, 0), len(kept), kept.step if len(kept) > 1 else 1)
            order.append(axis)
            axis += 1
        else:
            if not isinstance(item, int):
                picked[axis] = positions(item, shape[axis])
            elif -shape[axis] <= item < shape[axis]:
                spans[axis] = (item % shape[axis], 1, 1)
            else:
                raise IndexError(f"index {item} is outside axis {axis}, whose extent is {shape[axis]}")
            advanced.append((place, len(order)))
            axis += 1
    if len(picked) > 2:
        raise IndexError(f"an index has at most two arrays, not {len(picked)}")
    # The picked axis takes their place if they stand together, and otherwise comes first.
    together = picked and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    at = advanced[0][1] if together else 0
    order[at:at] = picked
    return Resolved(spans, order, at, list(picked.values()))
