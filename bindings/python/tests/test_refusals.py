"""Bad input raises what a NumPy user expects, with the numbers, and writes nothing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cuferry

ONES = np.ones((2, 3), np.float32)


class Lying:
    def __dlpack__(self, **_):
        return "no capsule"

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize(
    ("src", "keywords", "kind", "message"),
    [
        (np.ones((3, 2), "f4"), {}, ValueError, r"\[3, 2\] but .* \[2, 3\]"),
        (np.ones((2, 3), "i8"), {}, TypeError, "from int64 to float32"),
        (np.ones((2, 3), ">f4"), {}, TypeError, "byte order"),
        (np.ones((2, 3), object), {}, TypeError, "cannot be exported"),
        (np.ones((1,) * 17), {}, ValueError, "17 axes"),
        ("text", {}, TypeError, "a str is not an array"),
        (Lying(), {}, TypeError, "DLPack protocol"),
        ([], {}, ValueError, "at least one array"),
        ([ONES[0], ONES[0, :2]], {}, ValueError, r"array 1 of the stack has shape \[2\]"),
        ([ONES[0], ONES[0, ::-1]], {}, ValueError, r"strides \[-4\]"),
        ([ONES[0], np.ones(3)], {}, TypeError, "is float64, and array 0 is float32"),
        (cuferry.view(ONES)[[0, 2]], {}, IndexError, "index 2 at position 1 is outside the table's 2 rows"),
        (ONES, {"scale": [1, 2]}, ValueError, r"\[2\] cannot be broadcast to \[2, 3\]"),
        (ONES, {"shift": [1j]}, TypeError, "complex"),
        (ONES, {"route": "dma"}, ValueError, "neither side is on the device"),
        (ONES, {"route": "teleport"}, ValueError, "`teleport` is not one of"),
        (ONES, {"goal": "loud"}, ValueError, "`loud` is not one of"),
        (ONES, {"stream": 77}, ValueError, "77 is not a stream"),
        (ONES, {"stream": "main"}, TypeError, "a str is not a stream"),
    ],
)
def test_a_bad_source_or_keyword(src, keywords, kind, message):
    out = np.zeros((2, 3), np.float32)
    with pytest.raises(kind, match=message):
        cuferry.copy(src, out, **keywords)
    assert not out.any()


def test_a_bad_destination():
    out = np.zeros((2, 3), np.float32)
    frozen = out.view()
    frozen.flags.writeable = False
    with pytest.raises((ValueError, TypeError), match="read-?only"):
        cuferry.copy(ONES, frozen)
    with pytest.raises(ValueError, match="overlaps itself"):
        cuferry.copy(ONES, np.lib.stride_tricks.as_strided(out, strides=(4, 4)))
    with pytest.raises(ValueError, match="arrays 0 and 1 of the destination's stack"):
        cuferry.copy(ONES, [out[0], out[0]])
    with pytest.raises(IndexError, match="index 1 at position 1 names"):
        cuferry.copy(ONES, cuferry.view(out)[[1, 1]])
    with pytest.raises(ValueError, match="copy 1 failed"):
        cuferry.copy_many([(ONES[0], out[0]), (ONES, out[1])])
    assert not out.any()


@pytest.mark.parametrize(
    "index",
    [
        2,
        -3,
        (0, 0, 0),
        (..., ...),
        0.5,
        "a",
        True,
        [0.5],
        [[0]],
        np.array([True]),
        ([0], [0, 1]),
        np.array([2**63], "u8"),
    ],
)
def test_a_bad_index(index):
    with pytest.raises(IndexError):
        cuferry.view(ONES)[index]


def test_bad_allocations():
    for shape, dtype, kind in [
        (2**50, "u1", MemoryError),
        (-1, "u1", ValueError),
        ((2**40,) * 2, "u1", ValueError),
        (1, "U3", TypeError),
        (1, ">f4", TypeError),
    ]:
        with pytest.raises(kind):
            cuferry.pinned(shape, dtype)


@given(
    index=st.recursive(
        st.none()
        | st.integers()
        | st.floats()
        | st.text(max_size=1)
        | st.builds(slice, *[st.none() | st.integers()] * 3),
        lambda item: st.lists(item, max_size=3) | st.tuples(item, item),
    )
)
def test_no_index_crashes(index):
    try:
        view = cuferry.view(ONES)[index]
        out = np.zeros(view.shape, np.float32)
        cuferry.copy(view, out)
    except (IndexError, TypeError, ValueError):
        return
    np.testing.assert_array_equal(out, ONES[index])


def test_tensors_with_no_memory_of_their_own_are_refused():
    torch = pytest.importorskip("torch")
    from torch.testing._internal.two_tensor import TwoTensor

    with pytest.raises(TypeError, match="no memory of its own"):
        cuferry.copy(TwoTensor(torch.ones(8), torch.ones(8))[2:], np.zeros(6, "f4"))
    with pytest.raises(IndexError, match="single bool"):
        cuferry.view(np.zeros(6))[torch.tensor(True)]


def test_swapped_bytes_are_refused_in_every_dtype():
    bfloat16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    with pytest.raises(TypeError, match="order"):
        cuferry.copy(np.ones(3, bfloat16).astype(bfloat16.newbyteorder()), np.zeros(3, "f4"))


def test_one_read_only_array_makes_a_stack_read_only():
    out, frozen = np.zeros(3, np.float32), np.zeros(3, np.float32)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        cuferry.copy(ONES, [out, frozen])
    assert not out.any()
