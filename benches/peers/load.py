"""Other work for a copy to run beside: matrix products on the GPU, and processes that spin."""

import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch

from trial import GPU, wall_clock, warm_median_us

DEADLINE_SECONDS = 20
PRODUCT_US = 1000
# Enough to keep the GPU full while their thread waits for a core or for the GIL.
QUEUED_PRODUCTS = 8
TRIAL_SIDE, TILE = 4096, 256


class Products:
    """Products of square `bfloat16` matrices on a stream of their own, sized to take about `PRODUCT_US`."""

    def __init__(self) -> None:
        self.stream, self.worker = torch.cuda.Stream(), ThreadPoolExecutor(1)
        scale = (PRODUCT_US / self.resize(TRIAL_SIDE)) ** (1 / 3)
        self.micros = self.resize(TILE * max(1, round(scale * TRIAL_SIDE / TILE)))

    def resize(self, side: int) -> float:
        """Makes the matrices, and returns a product's microseconds."""

        def product(_: int) -> None:
            torch.mm(self.matrix, self.matrix, out=self.out)
            self.stream.synchronize()

        with torch.cuda.stream(self.stream):
            self.matrix = torch.randn(side, side, dtype=torch.bfloat16, device=GPU)
            self.out = torch.empty_like(self.matrix)
            return warm_median_us(wall_clock(product), 0.02)

    def multiply(self, started: threading.Event, stop: threading.Event) -> None:
        """Keeps the stream full until `stop`. It waits asleep, so it takes neither a core nor the GIL."""
        deadline, queued = time.monotonic() + DEADLINE_SECONDS, deque[torch.cuda.Event]()
        try:
            self.stream.synchronize()  # Gives this thread the context, which cuBLAS would warn about.
            with torch.cuda.stream(self.stream):
                while not stop.is_set():
                    if time.monotonic() > deadline:
                        raise RuntimeError(f"the load reached its deadline of {DEADLINE_SECONDS} s")
                    torch.mm(self.matrix, self.matrix, out=self.out)
                    queued.append(torch.cuda.Event(blocking=True))
                    queued[-1].record(self.stream)
                    if len(queued) == QUEUED_PRODUCTS:
                        started.set()
                        queued.popleft().synchronize()
        finally:
            started.set()
            self.stream.synchronize()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Raises at the end if the products did not last until then."""
        started, stop = threading.Event(), threading.Event()
        work = self.worker.submit(self.multiply, started, stop)
        try:
            started.wait(DEADLINE_SECONDS)
            yield
        finally:
            stop.set()
            work.result()

    def close(self) -> None:
        self.worker.shutdown()


class Spinners:
    """Processes that each occupy a core while they are `running`."""

    def __init__(self, count: int) -> None:
        command = [sys.executable, "-IS", str(Path(__file__).with_name("spin.py")), str(DEADLINE_SECONDS)]
        pipe = subprocess.PIPE
        self.processes = [subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe) for _ in range(count)]

    def switch(self) -> None:
        for process in self.processes:
            assert process.stdin
            process.stdin.write(b".")

    @contextmanager
    def running(self) -> Iterator[None]:
        self.switch()
        try:
            if not all(process.stdout and process.stdout.read(1) for process in self.processes):
                raise RuntimeError("a spinning process has ended")
            yield
        finally:
            self.switch()

    def close(self) -> None:
        for process in self.processes:
            with process:
                process.kill()
