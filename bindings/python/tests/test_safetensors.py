"""Loading files, against the safetensors package."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

import cuferry

RANDOM = np.random.default_rng(0)
TENSORS = {
    "up": RANDOM.random((64, 3000)).astype(ml_dtypes.bfloat16),
    "down": RANDOM.random((300, 64), np.float32),
    "steps": np.array(5),
    "mask": RANDOM.random(7) < 0.5,
    "none": np.zeros((0, 3), np.float16),
}
SAVED = save(TENSORS)
DEVICES = ["cpu", pytest.param(0, marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.safetensors"


def assert_holds(loaded, expected):
    assert loaded.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (loaded[name].shape, loaded[name].dtype) == (tensor.shape, tensor.dtype.name)
        found = np.zeros_like(tensor)
        cuferry.copy(loaded[name], found)
        assert found.tobytes() == tensor.tobytes()


@pytest.mark.parametrize("device", DEVICES)
def test_whole_sliced_and_converted(path, device):
    path.write_bytes(SAVED)
    assert_holds(cuferry.load_safetensors(path, device), TENSORS)
    slices = {"up": np.s_[:, 1000:2000], "down": np.s_[[299, 3], ::-1]}
    expected = TENSORS | {name: TENSORS[name][index].astype(np.float16) for name, index in slices.items()}
    assert_holds(cuferry.load_safetensors(str(path), device, slices=slices, dtype=np.float16), expected)
    assert_holds(
        cuferry.load_safetensors(path, device, slices=lambda name, _: slices.get(name), dtype="float16"), expected
    )


@pytest.mark.gpu
def test_other_libraries_take_the_results(path, torch, cupy, jax):
    path.write_bytes(SAVED)
    down = cuferry.load_safetensors(path)["down"]
    for taken in torch.from_dlpack(down), cupy.from_dlpack(down), jax.numpy.from_dlpack(down):
        assert taken.tolist() == TENSORS["down"].tolist()


def with_header(header, data=b"\0" * 4):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "only 0 bytes"),
        (SAVED[:20], "header claims"),
        (SAVED[:-1], "tensors take"),
        (SAVED + b"\0", "tensors take"),
        (b"version https://git-lfs.github.com/spec/v1", "header claims"),
        (with_header({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}}), "safetensors file"),
        (with_header({"w": {"dtype": "F32", "shape": [2**62, 2**62], "data_offsets": [0, 4]}}), "overflow"),
        (with_header([]), "safetensors file"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_refused(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        cuferry.load_safetensors(path, "cpu")


@given(at=st.integers(0, 300), byte=st.integers(0, 255))
def test_no_changed_byte_of_the_header_crashes(path, at, byte):
    path.write_bytes(SAVED[:at] + bytes([byte]) + SAVED[at + 1 :])
    try:
        assert len(cuferry.load_safetensors(path, "cpu")) == len(TENSORS)
    except (ValueError, TypeError) as error:
        assert path.name in str(error) or "dtype" in str(error)


def test_bad_arguments(path):
    path.write_bytes(SAVED)
    with pytest.raises(FileNotFoundError):
        cuferry.load_safetensors(path.with_name("absent"), "cpu")
    with pytest.raises(ValueError, match="no tensor 'left'"):
        cuferry.load_safetensors(path, "cpu", slices={"left": 0})
    with pytest.raises(TypeError, match="to int8"):
        cuferry.load_safetensors(path, "cpu", dtype="int8")
    with pytest.raises(ValueError, match="cuda"):
        cuferry.load_safetensors(path, "cuda")
