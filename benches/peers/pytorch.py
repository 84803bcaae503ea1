"""A case as a PyTorch user writes it: `copy_`, with `index_select` or `index_copy_` for picked rows."""

import math

import torch

from cases import Case, Side
from trial import Call, allocate, wall_clock


def pytorch(case: Case) -> Call:
    """The copy, with its indices in place and its staging buffers allocated."""
    src, dst = case.view(case.src, case.trial.src), case.view(case.dst, case.trial.dst)
    takes = [rows.to(src.device) for rows in case.src.sets]
    puts = [rows.to(dst.device) for rows in case.dst.sets]
    crosses = (case.src.memory == "device") != (case.dst.memory == "device")
    # Each copy waits once: in `copy_`, or at the end if its last step is a kernel.
    must_wait = case.dst.memory == "device" and (not crosses or bool(puts) or not dst.is_contiguous())

    def packed(side: Side) -> torch.Tensor:
        memory = "device" if side.memory == "device" else "pinned"
        return allocate(memory, case.elem * math.prod(case.shape)).view(src.dtype).view(*case.shape, -1)

    direct = not crosses and not puts and dst.is_contiguous()
    gathered = (dst if direct else packed(case.src)) if takes else src
    landed = (packed(case.dst) if crosses else gathered) if puts else dst

    def copy(turn: int) -> None:
        if takes:
            torch.index_select(src, 0, takes[turn % len(takes)], out=gathered)
        if landed is not gathered:
            landed.copy_(gathered, non_blocking=must_wait)
        if puts:
            dst.index_copy_(0, puts[turn % len(puts)], landed)
        if must_wait:
            torch.cuda.synchronize()

    return wall_clock(copy)
