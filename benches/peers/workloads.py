"""The whole jobs: each one's data, its stock ways, and its call of cuferry."""

import ctypes
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cuferry
import numpy as np
import safetensors.torch
import torch

from trial import GPU, Unsupported, mapped

INDEX_SETS = 32
CACHE_BLOCKS = 1024
TABLE_BYTES, PICKED_ROWS = 1 << 30, 65536
ARRAY_NUMBERS = 1 << 27
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16

Method = Callable[[int], object]
"""Does the job for a turn, which picks the set of indices. It need not wait for the device."""


@dataclass(frozen=True)
class Job:
    """A job with its memory. `is_right` judges turn 0 after a `clear`, given what the method returned."""

    link_bytes: int | None
    stock: dict[str, Method]
    ours: Method
    is_right: Callable[[Any], bool]
    clear: Callable[[], object] = lambda: None
    close: Callable[[], object] = lambda: None


def empty(memory: str, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    if memory == "device":
        return torch.empty(shape, dtype=dtype, device=GPU)
    return torch.empty(shape, dtype=dtype, pin_memory=memory == "pinned")


def noise(memory: str, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    values = torch.randn(shape, dtype=dtype, device=GPU)
    return values if memory == "device" else empty(memory, dtype, *shape).copy_(values)


def random_rows(rows: int, count: int, device: str) -> Callable[[int], torch.Tensor]:
    """Gives each turn's distinct rows."""
    sets = [torch.randperm(rows, device=GPU)[:count].to(device, copy=True) for _ in range(INDEX_SETS)]
    return lambda turn: sets[turn % INDEX_SETS]


def filling(
    dst: torch.Tensor, expected: torch.Tensor, link_bytes: int | None, stock: dict[str, Method], ours: Method
) -> Job:
    """A job that must leave in `dst` what `expected` has on the device."""
    return Job(link_bytes, stock, ours, lambda _: torch.equal(dst.to(GPU), expected), dst.zero_)


class DriverBatch:
    """`cuMemcpyBatchAsync` on the current stream, for a number of pieces of one size."""

    def __init__(self, count: int, size: int) -> None:
        self.function = getattr(ctypes.CDLL("libcuda.so.1"), "cuMemcpyBatchAsync_v2", None)
        if self.function is not None:
            pointer, number = ctypes.c_void_p, ctypes.c_size_t
            self.function.argtypes = [pointer, pointer, pointer, number, pointer, pointer, number, pointer]
        self.sizes = np.full(count, size, np.uint64)
        # One `CUmemcpyAttributes` serves from piece 0 on. It says that sources are read in stream order.
        self.attributes, self.first = (ctypes.c_int * 6)(1), (ctypes.c_size_t * 1)(0)
        self.stream = torch.cuda.current_stream().cuda_stream

    def copy(self, sources: Any, targets: Any) -> None:
        """Takes two dense NumPy arrays of 64-bit addresses."""
        if self.function is None:
            raise Unsupported("it needs a driver for CUDA 13")
        tables = targets.ctypes.data, sources.ctypes.data, self.sizes.ctypes.data
        if status := self.function(*tables, len(self.sizes), self.attributes, self.first, 1, self.stream):
            raise RuntimeError(f"cuMemcpyBatchAsync returned {status}")


def kv_swap(tensors: int, page: int, count: int, inward: bool) -> Job:
    """Blocks of a paged cache. The device has a tensor for each layer's keys or values; the pool is pinned."""
    layers = [noise("device", BF16, CACHE_BLOCKS, page // 2) for _ in range(tensors)]
    pool = noise("pinned", BF16, CACHE_BLOCKS, tensors, page // 2)
    slots, blocks = (random_rows(CACHE_BLOCKS, count, "cpu") for _ in range(2))

    batch = DriverBatch(count * tensors, page)
    layer_starts = np.array([layer.data_ptr() for layer in layers], np.int64)
    pool_starts = pool.data_ptr() + page * np.arange(tensors, dtype=np.int64)

    def by_driver(turn: int) -> None:
        on_device = layer_starts + page * slots(turn).numpy()[:, None]
        on_host = pool_starts + page * tensors * blocks(turn).numpy()[:, None]
        batch.copy(*((on_host, on_device) if inward else (on_device, on_host)))

    # PyTorch's index kernels move an element a thread, so they are fastest on the widest integers.
    layer_words = [layer.view(torch.int64) for layer in layers]
    pool_words = mapped(pool).view(torch.int64).unbind(1)
    sources, targets = (pool_words, layer_words) if inward else (layer_words, pool_words)
    takes, puts = (blocks, slots) if inward else (slots, blocks)

    def by_kernels(turn: int) -> None:
        take, put = takes(turn).to(GPU), puts(turn).to(GPU)
        for source, target in zip(sources, targets, strict=True):
            target.index_copy_(0, put, source.index_select(0, take))

    stack, by_layer = cuferry.view(layers), cuferry.view(pool.transpose(0, 1))
    src, dst = (by_layer, stack) if inward else (stack, by_layer)

    def ours(turn: int) -> None:
        cuferry.copy(src[:, takes(turn)], dst[:, puts(turn)])

    first_slots = slots(0).to(GPU)

    def in_cache() -> torch.Tensor:
        return torch.stack([layer[first_slots] for layer in layers], 1)

    def in_pool() -> torch.Tensor:
        return pool[blocks(0)].to(GPU)

    def clear() -> None:
        for tensor, rows in [(layer, first_slots) for layer in layers] if inward else [(pool, blocks(0))]:
            tensor.index_fill_(0, rows, 0)

    expected, arrived = (in_pool(), in_cache) if inward else (in_cache(), in_pool)
    stock: dict[str, Method] = {"the driver's batch call": by_driver, "mapped index kernels": by_kernels}
    return Job(count * tensors * page, stock, ours, lambda _: torch.equal(arrived(), expected), clear)


def lookup(memory: str, width: int, stored: torch.dtype, wanted: torch.dtype) -> Job:
    """Random rows of a host table. The indices are on the device, unless the table is pageable."""
    table = noise(memory, stored, TABLE_BYTES // (width * stored.itemsize), width)
    rows = random_rows(len(table), PICKED_ROWS, GPU if memory == "pinned" else "cpu")
    out, packed = empty("device", wanted, PICKED_ROWS, width), empty("pinned", stored, PICKED_ROWS, width)
    landed = out if stored == wanted else empty("device", stored, PICKED_ROWS, width)

    def pack_and_upload(turn: int) -> None:
        torch.index_select(table, 0, rows(turn).cpu(), out=packed)
        landed.copy_(packed, non_blocking=True)
        if landed is not out:
            out.copy_(landed)

    stock: dict[str, Method] = {"pack and upload": pack_and_upload}
    if memory == "pinned":
        in_place = mapped(table)

        def select_in_place(turn: int) -> None:
            torch.index_select(in_place, 0, rows(turn), out=landed)
            if landed is not out:
                out.copy_(landed)

        stock["mapped `index_select`"] = select_in_place

    def ours(turn: int) -> None:
        cuferry.copy(cuferry.view(table)[rows(turn)], out)

    return filling(out, table[rows(0).cpu()].to(GPU).to(wanted), packed.nbytes, stock, ours)


def six_faces(side: int) -> Job:
    """The inner faces of a cube on the device, into pinned memory."""
    cube, out = noise("device", F32, side, side, side), empty("pinned", F32, 6, side, side)
    faces = [cube.select(axis, at) for axis in range(3) for at in (1, side - 2)]
    pairs, in_place = list(zip(faces, out, strict=True)), mapped(out)

    def six_copies(_: int) -> None:
        for face, plane in pairs:
            plane.copy_(face, non_blocking=True)

    stock: dict[str, Method] = {
        "six of `copy_`": six_copies,
        "mapped `stack`": lambda _: torch.stack(faces, out=in_place),
    }
    return filling(out, torch.stack(faces), out.nbytes, stock, lambda _: cuferry.copy_many(pairs))


def whole_array(on_device: torch.dtype, up: bool) -> Job:
    """A pageable array of `float32`, to or from the device."""
    host, device = noise("pageable", F32, ARRAY_NUMBERS), noise("device", on_device, ARRAY_NUMBERS)
    src, dst = (host, device) if up else (device, host)
    stock: dict[str, Method] = {"`copy_`": lambda _: dst.copy_(src)}
    if on_device != F32:
        wide = empty("device", F32, ARRAY_NUMBERS)
        stock["cast on the device"] = lambda _: dst.copy_(wide.copy_(src))
    expected = src.to(GPU, copy=True).to(dst.dtype)
    return filling(dst, expected, device.nbytes, stock, lambda _: cuferry.copy(src, dst))


def image_batch(count: int, side: int, crop: int) -> Job:
    """Crops of separate pageable RGB images, to one normalised batch of `float16` planes."""
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    corners = rng.integers(side - crop, size=(count, 2))
    crops = [image.copy()[y : y + crop, x : x + crop] for image, (y, x) in zip(images, corners, strict=True)]
    tensors, planes = [torch.from_numpy(part) for part in crops], [part.transpose(2, 0, 1) for part in crops]
    out, packed = (
        empty("device", F16, count, 3, crop, crop),
        empty("pinned", torch.uint8, count, crop, crop, 3),
    )

    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32).reshape(2, 3, 1, 1)
    scale, shift = 1 / (255 * deviation), -mean / deviation
    device_scale, device_shift = (torch.from_numpy(factor).to(GPU) for factor in (scale, shift))

    def normalise(pack: Callable[[], object], _: int) -> None:
        pack()
        pixels = packed.to(GPU, non_blocking=True).permute(0, 3, 1, 2)
        torch.addcmul(device_shift, pixels, device_scale, out=out)

    def ours(_: int) -> None:
        cuferry.copy(cuferry.view(planes), out, scale=scale, shift=shift)

    stock: dict[str, Method] = {
        "`torch.stack` into pinned memory": partial(normalise, partial(torch.stack, tensors, out=packed)),
        "`numpy.stack` into pinned memory": partial(normalise, partial(np.stack, crops, out=packed.numpy())),
    }
    # A fused multiply-add may round the other way, so the last bit of a `float16` is free.
    expected = torch.stack(tensors).to(GPU).permute(0, 3, 1, 2) * device_scale + device_shift
    return Job(
        packed.nbytes, stock, ours, lambda _: torch.allclose(out.float(), expected, 1e-3, 1e-5), out.zero_
    )


def load_weights(layers: int, rows: int, columns: int) -> Job:
    """A safetensors file in the page cache, opened at each call, to new tensors on the device."""
    saved = {}
    for layer in range(layers):
        saved[f"{layer}.bias"] = noise("device", BF16, rows)
        saved[f"{layer}.weight"] = noise("device", BF16, rows, columns)
    folder = tempfile.TemporaryDirectory()
    path = str(Path(folder.name) / "model.safetensors")
    safetensors.torch.save_file({name: tensor.cpu() for name, tensor in saved.items()}, path)

    def is_right(loaded: dict[str, Any]) -> bool:
        return all(torch.equal(torch.from_dlpack(loaded[name]), tensor) for name, tensor in saved.items())

    stock: dict[str, Method] = {"safetensors": lambda _: safetensors.torch.load_file(path, device=GPU)}
    size = sum(tensor.nbytes for tensor in saved.values())
    return Job(size, stock, lambda _: cuferry.load_safetensors(path), is_right, close=folder.cleanup)


def small_calls(count: int) -> Job:
    """Non-blocking uploads of 64 B. The calls take the time, so the link is no measure of them."""
    src, dst = noise("pinned", F32, count, 16), empty("device", F32, count, 16)
    pairs = list(zip(src, dst, strict=True))

    def by_pytorch(_: int) -> None:
        for source, target in pairs:
            target.copy_(source, non_blocking=True)

    def ours(_: int) -> None:
        for source, target in pairs:
            cuferry.copy(source, target, non_blocking=True)

    return filling(dst, src.to(GPU, copy=True), None, {"`copy_`": by_pytorch}, ours)


JOBS: list[tuple[str, str, Callable[[], Job]]] = [
    ("kv-32k-in-8", "KV cache in, 8 blocks of 32 KiB pages", partial(kv_swap, 64, 32768, 8, True)),
    ("kv-32k-out-8", "KV cache out, 8 blocks of 32 KiB pages", partial(kv_swap, 64, 32768, 8, False)),
    ("kv-32k-in-128", "KV cache in, 128 blocks of 32 KiB pages", partial(kv_swap, 64, 32768, 128, True)),
    ("kv-32k-out-128", "KV cache out, 128 blocks of 32 KiB pages", partial(kv_swap, 64, 32768, 128, False)),
    ("kv-8k-in-64", "KV cache in, 64 blocks of 8 KiB pages", partial(kv_swap, 160, 8192, 64, True)),
    ("kv-8k-out-64", "KV cache out, 64 blocks of 8 KiB pages", partial(kv_swap, 160, 8192, 64, False)),
    ("features-pinned", "Gather rows from pinned memory", partial(lookup, "pinned", 100, F32, F32)),
    ("embeddings-f16-to-f32", "Gather f16 embeddings as f32", partial(lookup, "pinned", 32, F16, F32)),
    ("features-pageable", "Gather rows from ordinary memory", partial(lookup, "pageable", 128, F32, F32)),
    ("six-faces", "Download the six faces of a cube", partial(six_faces, 512)),
    ("upload", "Upload an ordinary array", partial(whole_array, F32, True)),
    ("download", "Download to an ordinary array", partial(whole_array, F32, False)),
    ("upload-f32-as-bf16", "Upload f32 as bf16", partial(whole_array, BF16, True)),
    ("download-bf16-as-f32", "Download bf16 as f32", partial(whole_array, BF16, False)),
    ("image-batch", "Crop and normalise 256 images", partial(image_batch, 256, 256, 224)),
    ("load-weights", "Load 2 GiB of safetensors", partial(load_weights, 128, 4096, 2048)),
    ("small-calls", "1,000 uploads of 64 bytes", partial(small_calls, 1000)),
]
"""Each job's name, its label in the chart, and what sets it up."""
