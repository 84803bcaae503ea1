"""A case as the tensors and indices that a program would hand to cuferry."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from cases import WORDS, Case, Side
from trial import GPU, UNTOUCHED, Trial, Unsupported, allocate

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "u8": torch.uint8,
    "i8": torch.int8,
    "u16": torch.uint16,
    "i16": torch.int16,
}
# The command rotates among as many sets of random rows as these allow.
ROTATED_BYTES, MOST_SETS, MOST_INDICES = 512 << 20, 128, 1 << 23


@dataclass(frozen=True)
class End:
    """An array, and any sets of rows to pick from it in turn."""

    array: torch.Tensor
    sets: list[torch.Tensor]


@dataclass(frozen=True)
class Arrays:
    """Both ends of a case, which lie in the trial's allocations, and the source's bytes in a copy."""

    trial: Trial
    src: End
    dst: End
    size: int


def index_sets(side: Side, spec: dict[str, Any], size: int, host_only: bool) -> list[torch.Tensor]:
    """A side's rows, in the type and the memory in which the command has them."""
    if not isinstance(spec.get("index"), str):
        return side.sets
    rows, count = side.shape[0], len(side.sets[0])
    wanted = max(2, min(ROTATED_BYTES // size, MOST_SETS, MOST_INDICES // count))
    device = "cpu" if side.memory == "pageable" or host_only else GPU
    dtype = torch.int32 if rows < 1 << 31 else torch.int64
    sets = [picked.to(device, dtype) for picked in side.sets[:wanted]]
    while len(sets) < wanted:
        sets.append(torch.randperm(rows, device=GPU)[:count].to(device, dtype, copy=True))
    return sets


def numbers(side: Side, allocation: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A side as a tensor of one type."""
    size = dtype.itemsize
    if any(position % size for position in (side.offset, *side.strides)):
        raise Unsupported("a tensor's numbers are aligned to their size")
    whole = allocation[: len(allocation) // size * size].view(dtype)
    return whole.as_strided(side.shape, [stride // size for stride in side.strides], side.offset // size)


def conversion(src: Side, dst: Side, source: torch.dtype, target: torch.dtype) -> Trial:
    """A trial on values from 0 to 100, which PyTorch and cuferry round alike."""
    filled = torch.zeros(src.size, dtype=torch.uint8, device=GPU)
    count = src.size // source.itemsize
    filled[: count * source.itemsize].view(source).copy_(torch.rand(count, device=GPU).mul_(100))
    expected = torch.full([dst.size], UNTOUCHED, dtype=torch.uint8, device=GPU)
    # PyTorch cannot index every type, so rows are picked as integers.
    take, put = (side.sets[0].to(GPU) if side.sets else slice(None) for side in (src, dst))
    values = numbers(src, filled, WORDS[source.itemsize])[take].view(source).float().to(target)
    numbers(dst, expected, WORDS[target.itemsize])[put] = values.view(WORDS[target.itemsize])
    return Trial(allocate(src.memory, src.size).copy_(filled), allocate(dst.memory, dst.size), expected)


def lay_out(spec: dict[str, Any]) -> Arrays:
    """Allocates and fills a case."""
    source, target = (DTYPES[name] if (name := spec[end].get("dtype")) else None for end in ("src", "dst"))
    elem = source.itemsize if source else spec["elem"]
    if source and target and source != target:
        src = Side(spec["src"], spec["shape"], elem, seed=1)
        dst = Side(spec["dst"], spec["shape"], target.itemsize, seed=2)
        trial = conversion(src, dst, source, target)
        views = numbers(src, trial.src, source), numbers(dst, trial.dst, target)
    else:
        case = Case({**spec, "elem": elem})
        src, dst, trial = case.src, case.dst, case.trial
        views = case.view(src, trial.src).squeeze(-1), case.view(dst, trial.dst).squeeze(-1)
    size, host_only = elem * math.prod(spec["shape"]), "device" not in (src.memory, dst.memory)
    takes, puts = index_sets(src, spec["src"], size, host_only), index_sets(dst, spec["dst"], size, host_only)
    return Arrays(trial, End(views[0], takes), End(views[1], puts), size)
