"""Conversions against ml_dtypes'."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import cuferry

NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
FLOATS = [np.float64, np.float32, *NARROW]
WHERE = ["host", pytest.param("device", marks=pytest.mark.gpu)]


def converted(values, dtype, where, **factors):
    out = np.zeros(values.shape, dtype)
    if where == "host":
        cuferry.copy(values, out, **factors)
        return out
    torch = pytest.importorskip("torch")
    src, dst = (
        torch.empty(out.shape, dtype=getattr(torch, array.dtype.name), device="cuda") for array in (values, out)
    )
    cuferry.copy(values, src)
    cuferry.copy(src, dst, **factors)
    cuferry.copy(dst, out)
    return out


def assert_rounded(found, exact):
    """`exact` has no more digits than a float32, so ml_dtypes rounds it once. But its e4m3 does not saturate."""
    with np.errstate(all="ignore"):
        expected = (np.clip(exact, -448, 448) if found.dtype == ml_dtypes.float8_e4m3fn else exact).astype(found.dtype)
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(found)].all()


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.parametrize("source", [*NARROW, np.uint8, np.int8, np.uint16, np.int16])
def test_every_short_number(source, where):
    size = np.dtype(source).itemsize
    values = np.arange(256**size).astype(f"u{size}").view(source)
    with np.errstate(all="ignore"):
        exact = values.astype(np.float32)
    for dtype in FLOATS:
        assert_rounded(converted(values, dtype, where), exact)


@pytest.mark.parametrize("where", WHERE)
@given(values=arrays.arrays(np.float32, st.integers(0, 70)), dtype=st.sampled_from(FLOATS))
def test_any_float32(values, dtype, where):
    assert_rounded(converted(values, dtype, where), values)


@pytest.mark.parametrize("where", WHERE)
def test_a_float64_is_rounded_once(where):
    assert converted(np.array([1 + 2**-8 + 2**-40]), ml_dtypes.bfloat16, where).item() == 1.0078125


@pytest.mark.parametrize("where", WHERE)
def test_scales_and_shifts_broadcast(where):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    scale, shift = np.array([0.5, 2, -1]).reshape(3, 1), [1, 2, 3, 4]
    np.testing.assert_array_equal(
        converted(pixels, np.float16, where, scale=scale, shift=shift), pixels * scale + shift
    )
    np.testing.assert_array_equal(converted(pixels, np.float32, where, scale=0.25), pixels / 4)
