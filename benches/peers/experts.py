"""The ways that an expert knows: kernels on a mapped view of pinned memory, compilers, CuPy and JAX."""

import os
from collections.abc import Callable
from typing import Any

# JAX would otherwise take most of the card as it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import torch

from cases import Case
from trial import GPU, Call, Unsupported, mapped, wall_clock


def mapped_view(case: Case) -> Call:
    """PyTorch's own kernels, reading or writing pinned memory in place."""
    if {case.src.memory, case.dst.memory} not in ({"device", "pinned"}, {"device", "registered"}):
        raise Unsupported("it needs the device on one side and pinned memory on the other")
    if case.src.sets and case.dst.sets:
        raise Unsupported("no one call picks rows on both sides")

    def on_device(allocation: torch.Tensor) -> torch.Tensor:
        return allocation if allocation.is_cuda else mapped(allocation)

    src, dst = case.view(case.src, on_device(case.trial.src)), case.view(case.dst, on_device(case.trial.dst))
    src, dst = (side.squeeze(-1) if side.dim() > 1 else side for side in (src, dst))
    sets = [rows.to(GPU) for rows in case.src.sets or case.dst.sets]

    def copy(turn: int) -> None:
        if case.src.sets:
            torch.index_select(src, 0, sets[turn % len(sets)], out=dst)
        elif case.dst.sets:
            dst.index_copy_(0, sets[turn % len(sets)], src)
        else:
            dst.copy_(src)
        torch.cuda.synchronize()

    return wall_clock(copy)


def into_new_array(case: Case, make: Callable[[], Any]) -> Call:
    """Times a peer that returns its result. Only turn 0, which is checked and not timed, copies it on."""
    dst = case.view(case.dst, case.trial.dst)

    def copy(turn: int) -> None:
        result = make()
        torch.cuda.synchronize()
        if turn == 0:
            dst.copy_(torch.from_dlpack(result).view(dst.dtype).view(dst.shape))

    return wall_clock(copy)


def permutation(case: Case) -> tuple[torch.Tensor, list[int]]:
    """The dense array on the device and the order of its axes, if the case is such a permutation."""
    src, dst = case.view(case.src, case.trial.src).squeeze(), case.view(case.dst, case.trial.dst)
    in_memory = sorted(range(src.dim()), key=lambda axis: -src.stride(axis))
    dense = src.permute(in_memory)
    if case.picked or not (src.is_cuda and dst.is_cuda and dense.is_contiguous() and dst.is_contiguous()):
        raise Unsupported("it is no permutation on the device")
    if src.is_contiguous():
        raise Unsupported("there is nothing to compile")
    return dense, [in_memory.index(axis) for axis in range(src.dim())]


def flat_pageable(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    """Both sides, if the case is a contiguous copy between pageable memory and the device."""
    if {case.src.memory, case.dst.memory} != {"pageable", "device"} or case.picked or case.runs()[1]:
        raise Unsupported("it is no flat copy of pageable memory")
    src, dst = case.view(case.src, case.trial.src), case.view(case.dst, case.trial.dst)
    return src.view(-1).view(torch.uint8), dst.view(-1).view(torch.uint8)


def compiled(case: Case) -> Call:
    """`torch.compile` on a permutation."""
    dense, order = permutation(case)
    torch.compiler.reset()
    permute = torch.compile(lambda array: array.permute(order).contiguous(), dynamic=False)
    return into_new_array(case, lambda: permute(dense))


def with_cupy(case: Case) -> Call:
    """CuPy's upload, which goes through pinned memory of its own, or its download."""
    src, dst = flat_pageable(case)
    if dst.is_cuda:
        return into_new_array(case, lambda: cupy.asarray(src.numpy()))
    on_device = cupy.from_dlpack(src)
    return wall_clock(lambda _: on_device.get(out=dst.numpy()))


def with_jax(case: Case) -> Call:
    """JAX's upload of pageable memory, or its compiled transpose."""
    if case.src.memory == "pageable":
        host = flat_pageable(case)[0].numpy()
        return into_new_array(case, lambda: jax.device_put(host).block_until_ready())
    dense, order = permutation(case)
    if dense.dtype == torch.int64:
        raise Unsupported("by default JAX has no 64-bit types")
    array, transpose = jax.dlpack.from_dlpack(dense), jax.jit(lambda array: array.transpose(order))
    return into_new_array(case, lambda: transpose(array).block_until_ready())
