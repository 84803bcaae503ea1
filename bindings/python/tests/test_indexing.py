"""Views against NumPy's own indexing, in each kind of memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import cuferry

MEMORIES = ["host", pytest.param("pinned", marks=pytest.mark.gpu), pytest.param("device", marks=pytest.mark.gpu)]


def placed(array, memory):
    if memory == "host":
        return np.array(array)
    if memory == "device":
        return pytest.importorskip("cupy").asarray(array)
    room = cuferry.pinned(array.shape, array.dtype)
    room[...] = array
    return room


def read(array):
    return array if isinstance(array, np.ndarray) else array.get()


@st.composite
def indexed(draw):
    """An array, and an index that names no element twice."""
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=5))
    dtype = draw(st.sampled_from(["u1", "i2", "f4", "c16"]))
    table = np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)
    picked = draw(st.lists(st.sampled_from(range(len(shape))), max_size=2, unique=True))
    if not picked:
        return table, draw(arrays.basic_indices(shape, allow_newaxis=True))
    extents = [shape[axis] for axis in picked]
    rows = draw(st.lists(st.integers(0, np.prod(extents) - 1), unique=True))
    lists = dict(zip(picked, np.unravel_index(np.array(rows, int), extents)))
    forms = st.sampled_from([list, np.int8, np.int32, np.uint32, lambda rows: np.repeat(rows, 2)[::2]])
    index = []
    for axis, extent in enumerate(shape):
        index += [None] * draw(st.sampled_from([0, 0, 0, 1]))
        index.append(
            draw(forms)(lists[axis]) if axis in lists else draw(st.slices(extent) | st.integers(-extent, extent - 1))
        )
    return table, tuple(index)


@pytest.mark.parametrize("other", MEMORIES)
@pytest.mark.parametrize("memory", MEMORIES)
@given(case=indexed(), as_stack=st.booleans(), non_blocking=st.booleans())
def test_views_read_and_write_what_numpy_would(memory, other, case, as_stack, non_blocking):
    table, index = case
    parts = [placed(part, memory) for part in (map(np.asarray, table) if as_stack else [table])]
    view, expected = cuferry.view(parts if as_stack else parts[0])[index], np.array(table[index])
    assert view.shape == expected.shape

    out = placed(np.zeros_like(expected), other)
    cuferry.copy(view, out, non_blocking)
    cuferry.synchronize()
    np.testing.assert_array_equal(read(out), expected)

    table[index] = 200 - expected
    cuferry.copy(placed(np.asarray(200 - expected), other), view, non_blocking)
    cuferry.synchronize()
    np.testing.assert_array_equal(np.stack([read(part) for part in parts]).reshape(table.shape), table)


@pytest.mark.parametrize("memory", MEMORIES)
def test_overlapping_arrays_copy_as_if_the_source_were_read_first(memory):
    line = placed(np.arange(1000), memory)
    cuferry.copy(line[:-1], line[1:])
    cuferry.copy(line[::-1], line)
    np.testing.assert_array_equal(read(line), [*range(998, -1, -1), 0])


@pytest.mark.parametrize("memory", MEMORIES)
def test_negative_indices_are_errors_unless_skipped(memory):
    slots, tokens = placed(np.zeros(4, "u1"), memory), placed(np.array([7, 8, 9], "u1"), memory)
    padded = cuferry.view(slots)[placed(np.array([3, -1, 0]), memory)]
    with pytest.raises(IndexError, match="index -1 at position 1"):
        cuferry.copy(tokens, padded)
    assert not read(slots).any()
    cuferry.copy(tokens, padded, skip_negative=True)
    assert read(slots).tolist() == [9, 0, 0, 7]


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_batch_makes_independent_copies(memory):
    cube, faces = placed(np.arange(27).reshape(3, 3, 3), memory), cuferry.pinned((3, 3, 3), "i8")
    cuferry.copy_many(zip([cube[2], cube[:, 2], cube[..., 2]], faces))
    np.testing.assert_array_equal(faces, [read(cube).take(2, axis) for axis in range(3)])
    with pytest.raises(ValueError, match="piece [01] of the batch writes"):
        cuferry.copy_many([(cube[0], faces[0]), (cube[1], faces[0])])
    cuferry.copy_many([])


def test_a_mask_and_a_view_of_a_view():
    table, out = np.arange(24).reshape(4, 6), np.zeros((2, 2), int)
    cuferry.copy(cuferry.view(table)[1:][..., ::-3][np.array([True, False, True])], out)
    assert out.tolist() == [[11, 8], [23, 20]]


def test_a_view_keeps_its_arrays_and_reads_its_indices_anew():
    rows, out = np.array([0, 1]), np.zeros(2, int)
    view = cuferry.view(np.arange(100_000))[rows]
    rows[:] = [99_999, 5]
    np.full(100_000, -1)
    cuferry.copy(view, out)
    assert out.tolist() == [99_999, 5]


def test_a_stack_keeps_flipped_arrays_alive():
    stack = cuferry.view([np.arange(start, start + 6000).reshape(2, 3000)[::-1, ::-1000] for start in (0, 7)])
    others = [np.zeros(6000, np.int64) for _ in range(8)]
    out = np.empty(stack.shape, others[0].dtype)
    cuferry.copy(stack, out)
    assert out.tolist() == [[[5999, 4999, 3999], [2999, 1999, 999]], [[6006, 5006, 4006], [3006, 2006, 1006]]]
