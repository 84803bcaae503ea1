"""Memory for a copy, and the verifying and timing of a peer that makes it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

GPU = "cuda"
UNTOUCHED = 0xA5
WARM_UP_SHARE = 0.2
TIMED_SECONDS = 0.1
FEWEST_SAMPLES = 5
MOST_SAMPLES = 1000

Call = Callable[[int], float]
"""Makes the copy for a turn, which picks the set of indices, waits, and returns the seconds."""


class Unsupported(Exception):
    """A peer cannot make this copy."""


def allocate(memory: str, size: int) -> torch.Tensor:
    """Bytes in a case file's kind of memory. Pinned memory stands in for registered."""
    if memory == "device":
        return torch.empty(size, dtype=torch.uint8, device=GPU)
    return torch.empty(size, dtype=torch.uint8, pin_memory=memory != "pageable")


class DeviceAlias:
    """Describes pinned bytes as device memory, which they are to a kernel."""

    def __init__(self, pinned: torch.Tensor) -> None:
        self.pinned = pinned
        self.__cuda_array_interface__ = {
            "version": 2,
            "typestr": "|u1",
            "shape": (pinned.nbytes,),
            "data": (pinned.data_ptr(), False),
        }


def mapped(pinned: torch.Tensor) -> torch.Tensor:
    """A dense pinned tensor as one on the device, so that PyTorch's kernels use it in place."""
    return torch.as_tensor(DeviceAlias(pinned), device=GPU).view(pinned.dtype).view(pinned.shape)


def wall_clock(work: Callable[[int], object]) -> Call:
    """Times `work`, which returns when its data is visible."""

    def call(turn: int) -> float:
        start = time.perf_counter()
        work(turn)
        return time.perf_counter() - start

    return call


def repeat(call: Call, turn: int, seconds: float, fewest: int) -> list[float]:
    """The times of calls from `turn` on, for about `seconds`."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < fewest or (len(times) < MOST_SAMPLES and time.perf_counter() < end):
        times.append(call(turn + len(times)))
    return times


def warm_median_us(call: Call, seconds: float, fewest_warm_ups: int = 1) -> float:
    """The median of the calls in about `seconds`, after a warm-up that starts at turn 1."""
    warm_up = repeat(call, 1, WARM_UP_SHARE * seconds, fewest_warm_ups)
    return 1e6 * statistics.median(repeat(call, 1 + len(warm_up), seconds, FEWEST_SAMPLES))


@dataclass(frozen=True)
class Trial:
    """Two allocations, and what the whole destination must hold after the copy of turn 0."""

    src: torch.Tensor
    dst: torch.Tensor
    expected: torch.Tensor

    @classmethod
    def new(
        cls,
        src: torch.Tensor,
        dst: torch.Tensor,
        reference: Callable[[torch.Tensor, torch.Tensor], object],
    ) -> "Trial":
        """Fills the source with noise. `reference` makes the copy between two device twins."""
        noise = torch.randint(256, src.shape, dtype=torch.uint8, device=GPU)
        expected = torch.full(dst.shape, UNTOUCHED, dtype=torch.uint8, device=GPU)
        src.copy_(noise)
        reference(noise, expected)
        return cls(src, dst, expected)

    def is_right(self, call: Call) -> bool:
        """Whether the copy of turn 0 gets every byte of the destination right."""
        self.dst.fill_(UNTOUCHED)
        torch.cuda.synchronize()
        call(0)
        return bool(torch.equal(self.dst.to(GPU), self.expected))

    def median_us(self, call: Call) -> float | None:
        """The median time of a peer's copy, or None if it gets a byte wrong."""
        return warm_median_us(call, TIMED_SECONDS) if self.is_right(call) else None
