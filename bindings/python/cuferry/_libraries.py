"""What each array library does in its own way. None is imported here but NumPy."""

import numbers
import sys
from typing import Any

import numpy

# DLPack's numbers for a CUDA device, for the legacy default stream, and for no ordering.
CUDA = 2
LEGACY_STREAM = 1
UNORDERED = -1
# How the names of the dtypes that NumPy lacks begin.
NOT_IN_NUMPY = ("bfloat16", "float8_")
LIBRARIES = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "numpy": "numpy", "cuferry": "cuferry"}


def library_of(kind: type) -> str:
    """The library that a type of array is from, or "" for another with DLPack."""
    if not hasattr(kind, "__dlpack__"):
        raise TypeError(f"a {kind.__name__} is not an array with DLPack")
    # Such a tensor, as a DTensor is, exports an address that is not its data's.
    if len({base for base in kind.__mro__ if "__torch_dispatch__" in vars(base)}) > 1:
        raise TypeError(f"a {kind.__name__} has no memory of its own; pass the plain tensor that it stands for")
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next((LIBRARIES[package] for package in packages if package in LIBRARIES), "")


def export(array: Any, library: str) -> tuple[Any, str | None]:
    """An array's capsule, and the name of its dtype if the capsule has another."""
    dtype, keywords = None, {}
    if library == "numpy":
        # The types of ml_dtypes, such as bfloat16, go as integers.
        if numpy.dtype(array.dtype.type).isbuiltin == 2:
            array, dtype = array.view(f"u{array.itemsize}"), dtype_name(array.dtype)
    elif library == "jax":
        # JAX has no current stream, and an array never changes once it is ready.
        array.block_until_ready()
    elif library and array.__dlpack_device__()[0] == CUDA:
        keywords = {"stream": UNORDERED}
    if library == "torch":
        array = array.detach()
    try:
        try:
            return array.__dlpack__(max_version=(1, 3), **keywords), dtype
        except TypeError:
            return array.__dlpack__(**keywords), dtype
    except BufferError as error:
        raise TypeError(f"the array cannot be exported: {error}") from None


def current_stream(library: str, gpu: int) -> int:
    """The stream on which a library now puts its work for a GPU. For most, that is the default stream."""
    module = sys.modules.get(library)
    if library == "torch" and module and module.cuda.is_initialized():
        return int(module.cuda.current_stream(gpu).cuda_stream)
    if library == "cupy" and module:
        return int(module.cuda.get_current_stream(gpu).ptr)
    return 0


def current_streams(gpu: int) -> list[int]:
    """Those of every library that is in use."""
    return list({current_stream(library, gpu) for library in ("", "torch", "cupy")})


def stream_handle(stream: Any) -> tuple[int | None, int]:
    """A stream's handle, or None for no ordering, and its GPU as far as that is known."""
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream, stream.device.index
    if hasattr(stream, "ptr"):
        return stream.ptr, max(getattr(stream, "device_id", 0), 0)
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1], 0
    if isinstance(stream, bool) or not isinstance(stream, numbers.Integral):
        raise TypeError(f"a {type(stream).__name__} is not a stream of PyTorch's or CuPy's, or a handle")
    # The driver would follow any other number as an address.
    if not (UNORDERED <= int(stream) <= 2 or 1 << 16 <= int(stream) < 1 << 63):
        raise ValueError(f"{stream} is not a stream's handle")
    return {UNORDERED: None, LEGACY_STREAM: 0}.get(int(stream), int(stream)), 0


def as_factors(values: Any) -> Any:
    """A scale or shift as an array."""
    # Earlier work may still be writing a pinned one, so it is not read here.
    if isinstance(values, numpy.ndarray) and values.dtype in (numpy.float32, numpy.float16, numpy.float64):
        return values
    if isinstance(values, (numbers.Real, numpy.generic, list, tuple, numpy.ndarray)):
        return numpy.asarray(values).astype(numpy.float32, casting="same_kind")
    return values


def dtype_name(dtype: Any) -> str:
    """The name of a dtype of NumPy's or PyTorch's, which may be a name already."""
    name = str(dtype).removeprefix("torch.")
    if (isinstance(dtype, str) and name.startswith(NOT_IN_NUMPY)) or type(dtype).__module__ == "torch":
        return name
    if not numpy.dtype(dtype).isnative:
        raise TypeError(f"cannot use {dtype}, whose bytes are not in this machine's order")
    return str(numpy.dtype(dtype).name)
