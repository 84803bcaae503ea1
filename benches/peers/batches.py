"""The batches of cuferry's built-in suite, which no case file can describe."""

import math

import torch

from native import Native
from trial import GPU, Call, Trial, allocate, mapped, wall_clock

PIECES = 4096
CUBE = 512


def log_uniform(count: int) -> list[int]:
    """The sizes that `log_uniform` in host/harness/experiments/batches.rs gives."""
    return [int(math.exp2(6 + 14 * (i * 2_654_435_761 % count) / count)) for i in range(count)]


def mixed(native: Native, source: str, target: str) -> tuple[Trial, dict[str, Call]]:
    """CUB on pieces that lie end to end on both sides, in a shuffled order on the host."""
    sizes = torch.tensor(log_uniform(PIECES))
    shuffled = torch.randperm(PIECES, generator=torch.Generator().manual_seed(3))

    def starts(memory: str) -> torch.Tensor:
        order = torch.arange(PIECES) if memory == "device" else shuffled
        return (sizes[order].cumsum(0) - sizes[order])[order.argsort()]

    takes, puts = starts(source), starts(target)

    def reference(src: torch.Tensor, dst: torch.Tensor) -> None:
        for take, put, size in zip(takes.tolist(), puts.tolist(), sizes.tolist(), strict=True):
            dst[put : put + size] = src[take : take + size]

    src, dst = (allocate(memory, int(sizes.sum())) for memory in (source, target))
    sources, targets = takes.to(GPU) + src.data_ptr(), puts.to(GPU) + dst.data_ptr()
    return Trial.new(src, dst, reference), {"CUB": native.batched([sources], [targets], sizes)}


def six_faces() -> tuple[Trial, dict[str, Call]]:
    """The inner faces of a cube of `float32` into pinned memory: as six copies, and stacked in place."""

    def faces(src: torch.Tensor) -> list[torch.Tensor]:
        cube = src.view(torch.int32).view(CUBE, CUBE, CUBE)
        return [cube.select(axis, at) for axis in range(3) for at in (1, CUBE - 2)]

    def planes(dst: torch.Tensor) -> torch.Tensor:
        return dst.view(torch.int32).view(6, CUBE, CUBE)

    src, dst = allocate("device", 4 * CUBE**3), allocate("pinned", 4 * 6 * CUBE**2)
    pairs = list(zip(faces(src), planes(dst), strict=True))

    def copy(_: int) -> None:
        for face, plane in pairs:
            plane.copy_(face, non_blocking=True)
        torch.cuda.synchronize()

    in_place, six = planes(mapped(dst)), faces(src)

    def stack(_: int) -> None:
        torch.stack(six, out=in_place)
        torch.cuda.synchronize()

    trial = Trial.new(src, dst, lambda src, dst: planes(dst).copy_(torch.stack(faces(src))))
    return trial, {"PyTorch": wall_clock(copy), "mapped": wall_clock(stack)}
