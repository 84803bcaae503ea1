"""The CPU time of one non-blocking copy of 64 bytes from Python, by cuferry and by PyTorch."""

import statistics
import time
from collections.abc import Callable

import cuferry
import torch

# A burst fits the driver's queue, so no call waits for the GPU.
BURST, BURSTS = 200, 50
Pairs = list[tuple[torch.Tensor, torch.Tensor]]


def by_pytorch(pairs: Pairs) -> None:
    for src, dst in pairs:
        dst.copy_(src, non_blocking=True)


def by_cuferry(pairs: Pairs) -> None:
    for src, dst in pairs:
        cuferry.copy(src, dst, non_blocking=True)


def micros_per_call(method: Callable[[Pairs], None], pairs: Pairs) -> float:
    start = time.perf_counter()
    method(pairs)
    elapsed = time.perf_counter() - start
    torch.cuda.synchronize()
    return elapsed * 1e6 / len(pairs)


def main() -> None:
    host = torch.rand(BURST, 16).pin_memory()
    device, other = torch.rand(BURST, 16, device="cuda"), torch.rand(BURST, 16, device="cuda")
    for name, src, dst in [("h2d", host, device), ("d2h", other, host), ("d2d", other, device)]:
        pairs = list(zip(src, dst, strict=True))
        micros_per_call(by_cuferry, pairs)
        if not torch.equal(src.cpu(), dst.cpu()):
            raise SystemExit(f"{name}: the bytes are wrong")
        turns = [
            [micros_per_call(method, pairs) for method in (by_cuferry, by_pytorch)] for _ in range(BURSTS)
        ]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        print(f"{name}: cuferry {ours:.2f} us, PyTorch {theirs:.2f} us")


if __name__ == "__main__":
    with torch.cuda.stream(torch.cuda.Stream()):
        main()
