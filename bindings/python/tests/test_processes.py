"""Threads, forked workers, and exiting."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuferry


def test_importing_needs_no_other_array_library(run_alone):
    assert run_alone("import sys, cuferry; print({'torch', 'cupy', 'jax'} & set(sys.modules))") == "set()"


@pytest.mark.parametrize("through_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_threads_copy_at_once(through_gpu):
    def work(seed):
        values = np.random.default_rng(seed).random(300_000)
        middle = pytest.importorskip("cupy").empty(values.shape) if through_gpu else np.empty_like(values)
        pinned = cuferry.pinned(values.shape, values.dtype)
        for _ in range(10):
            pinned[:] = 0
            cuferry.copy(values, middle)
            cuferry.copy(middle[::-1], pinned, non_blocking=True)
            cuferry.synchronize()
            np.testing.assert_array_equal(pinned, values[::-1])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


@pytest.mark.gpu
def test_a_wait_lets_other_threads_run(torch):
    src, dst, seen = torch.zeros(8, device="cuda"), cuferry.pinned(8), []
    cuferry.copy(src, dst)
    torch.cuda._sleep(1_000_000_000)

    def look():
        time.sleep(0.05)
        seen.append(torch.cuda.default_stream().query())

    looker = threading.Thread(target=look)
    looker.start()
    cuferry.copy(src, dst)
    looker.join()
    assert seen == [False]


def test_a_forked_child_copies_and_reads_pinned_arrays(run_alone):
    program = """
        import os, sys, warnings, numpy, cuferry
        warnings.simplefilter("ignore", DeprecationWarning)
        table, out = cuferry.pinned(1 << 22), numpy.zeros(1 << 22)
        cuferry.copy(numpy.ones(1 << 22, "u1"), table)
        if os.fork() == 0:
            cuferry.copy(table, out)
            del table
            sys.exit(0 if out.all() else 1)
        print(os.wait()[1])
    """
    assert run_alone(program) == "0"


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_a_dataloaders_workers(torch):
    table = cuferry.pinned((8, 1 << 18))
    table[:] = np.arange(8)[:, None]
    batch = torch.zeros(2, 1 << 18, device="cuda" if cuferry.has_driver() else "cpu")
    cuferry.copy(table[:2], batch, non_blocking=True)

    def collate(rows):
        halves = torch.empty(len(rows), 1 << 18, dtype=torch.float16)
        cuferry.copy(cuferry.view(table)[rows], halves)
        return halves

    loader = torch.utils.data.DataLoader(range(8), 2, num_workers=2, collate_fn=collate, multiprocessing_context="fork")
    for number, halves in enumerate(loader):
        cuferry.copy(halves, batch)
        assert batch[:, -1].tolist() == [2 * number, 2 * number + 1]


@pytest.mark.gpu
def test_exiting_with_work_in_flight(run_alone, torch):
    program = """
        import threading, torch, cuferry
        kept, device = cuferry.pinned(1 << 24), torch.zeros(1 << 24, device="cuda")
        # PyTorch itself aborts if a daemon thread is slicing when the interpreter exits.
        pair = kept[:9], device[:9]
        def forever():
            while True:
                cuferry.copy(*pair, non_blocking=True)
        threading.Thread(target=forever, daemon=True).start()
        torch.cuda._sleep(500_000_000)
        for _ in range(5):
            cuferry.copy(device, cuferry.pinned(1 << 24), non_blocking=True)
        print("done")
    """
    assert run_alone(program) == "done"
