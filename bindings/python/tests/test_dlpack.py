"""What DLPack allows a producer to do, and what the four libraries do."""

import ctypes

import numpy as np
import pytest

import cuferry


class Described(ctypes.Structure):
    """A DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


class Producer:
    """Bytes, by the oldest form of the protocol."""

    NAME = b"dltensor"

    def __init__(self, address, shape, strides=None, offset=0, device=(1, 0)):
        lists = [numbers and (ctypes.c_int64 * len(numbers))(*numbers) for numbers in (shape, strides)]
        self.device, self.described = device, Described(address, device, len(shape), (1, 8, 1, 0), *lists, offset)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        return new(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(self.described), self.NAME, None)


BYTES = np.arange(10, dtype=np.uint8)


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ({"shape": [2, 2], "offset": 3}, [[3, 4], [5, 6]]),
        ({"shape": [3], "strides": [-4], "offset": 9}, [9, 5, 1]),
        ({"shape": [1, 2], "strides": [-(2**63), 2]}, [[0, 2]]),
        ({"shape": [2], "device": (3, 0)}, [0, 1]),
    ],
)
def test_offsets_and_strides(description, expected):
    producer, out = Producer(BYTES.ctypes.data, **description), np.zeros(description["shape"], np.uint8)
    cuferry.copy(producer, out)
    assert out.tolist() == expected


def test_only_an_empty_array_may_be_null():
    empty, null = Producer(None, [0, 5]), Producer(None, [5])
    cuferry.copy(empty, np.zeros((0, 5), np.uint8))
    with pytest.raises((ValueError, BufferError)):
        cuferry.copy(null, np.zeros(5, np.uint8))


def test_arrays_elsewhere_are_refused():
    on = {device: Producer(1 << 40, [5], device=device) for device in [(2, 0), (2, 1), (10, 0), (13, 0)]}
    with pytest.raises(ValueError, match="one array is on GPU 1 and another on GPU 0"):
        cuferry.copy(on[2, 0], on[2, 1])
    for device in (10, 0), (13, 0):
        with pytest.raises(ValueError, match=f"of type {device[0]}"):
            cuferry.copy(on[device], np.zeros(5, np.uint8))
    with pytest.raises((ValueError, RuntimeError), match="another device|no usable CUDA device"):
        cuferry.copy(on[2, 0], np.zeros(5, np.uint8))


def test_lazy_signs_are_refused(torch):
    values, out = torch.tensor([1 + 2j]), torch.zeros(1, dtype=torch.complex64)
    with pytest.raises(ValueError, match="conjugated"):
        cuferry.copy(values.conj(), out)
    with pytest.raises(ValueError, match="negated"):
        cuferry.copy(values.conj().imag, out.real)
    for unusable in torch.zeros(1, device="meta"), torch.zeros(1).to_sparse():
        with pytest.raises((TypeError, ValueError)):
            cuferry.copy(unusable, out.real)
    cuferry.copy(torch.nn.Parameter(torch.ones(1)), out.imag)
    assert out.item() == 1j


def test_a_jax_array_is_only_a_source(jax):
    array, out = jax.numpy.arange(6, dtype="bfloat16").reshape(2, 3), np.zeros((2, 3), np.float32)
    with pytest.raises(ValueError, match="read-only"):
        cuferry.copy(out, array)
    cuferry.copy(array, out)
    assert out.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_pinned_arrays_are_numpys_or_export_dlpack():
    array, halves = cuferry.pinned((2, 3), "float32"), cuferry.pinned((2, 3), "bfloat16")
    assert isinstance(array, np.ndarray) and not array.any() and (halves.shape, halves.dtype) == ((2, 3), "bfloat16")
    array[1] = 7
    cuferry.copy(array, halves, scale=2)
    cuferry.copy(halves, array)
    assert array.sum() == 42 and cuferry.pinned((), bool).shape == () and cuferry.pinned((0, 2)).size == 0


@pytest.mark.gpu
@pytest.mark.parametrize("size", [100, 1 << 22])
def test_pinned_and_registered_memory_is_found_out(torch, size):
    out, own = torch.empty(size, device="cuda"), np.ones(size, np.float32)
    assert (
        torch.from_dlpack(cuferry.pinned(size)).is_pinned()
        and torch.from_dlpack(cuferry.pinned(size, torch.bfloat16)).is_pinned()
    )
    for host in cuferry.pinned(size), torch.ones(size).pin_memory():
        assert "from registered to device" in cuferry.explain(host, out)
    with cuferry.register(own[:]):
        assert "from registered" in cuferry.explain(own, out) and torch.from_numpy(own).is_pinned()
        with pytest.raises(ValueError, match="pinned already"):
            cuferry.register(own)
    assert "from pageable" in cuferry.explain(own, out)
    cuferry.register(own)
    assert "from registered" in cuferry.explain(own, out)
    del own
    cuferry.copy(np.full(size, 3, np.float32), out)
    assert (out == 3).all()


@pytest.mark.gpu
def test_the_four_libraries_meet(torch, cupy, jax):
    values = np.arange(60, dtype=np.float32).reshape(6, 10)
    sources = [
        values,
        torch.tensor(values),
        torch.tensor(values).pin_memory(),
        torch.tensor(values).cuda(),
        cupy.array(values),
        jax.numpy.array(values),
    ]
    assert jax.default_backend() == "gpu"
    for src in sources:
        for rows in [5, 0], torch.tensor([5, 0]).cuda(), cupy.array([5, 0]), jax.numpy.array([5, 0]):
            for dst in np.zeros((5, 2), "f2").T, torch.zeros(5, 2, device="cuda").T, cupy.zeros((2, 5))[:, ::-1]:
                cuferry.copy(cuferry.view(src)[rows, ::2], dst)
                assert dst.tolist() == values[[5, 0], ::2].tolist()


def test_a_view_keeps_the_storage_that_its_tensor_gives_up():
    torch = pytest.importorskip("torch")
    weight, out = torch.ones(1 << 22), np.zeros(1 << 22, "f4")
    view = cuferry.view(weight)
    weight.data = torch.zeros(1)
    cuferry.copy(view, out)
    assert out.all()
