"""Order on streams, what copies keep alive, and graphs."""

import gc
import time
import weakref

import numpy as np
import pytest

import cuferry

pytestmark = pytest.mark.gpu
# About 50 ms.
SLOW = 100_000_000


@pytest.fixture(autouse=True)
def opened(torch):
    """Opening a GPU may wait for its kernels, which would hide a missing order."""
    cuferry.copy(np.zeros(1), torch.zeros(1, dtype=torch.float64, device="cuda"))
    yield
    cuferry.synchronize()


@pytest.mark.parametrize("on_default_stream", [True, False])
@pytest.mark.parametrize("non_blocking", [True, False])
@pytest.mark.parametrize("pinned", [True, False])
def test_copies_follow_pytorchs_current_stream(torch, on_default_stream, non_blocking, pinned):
    first, second, host = *torch.zeros(2, 4096, device="cuda"), torch.zeros(4096, pin_memory=pinned)
    first.fill_(0).sum().item()
    with torch.cuda.stream(torch.cuda.default_stream() if on_default_stream else torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        first.fill_(7)
        cuferry.copy(first, host, non_blocking)
        cuferry.copy(host, second, non_blocking)
        assert torch.cuda.current_stream().query() != (non_blocking and pinned)
        assert second.sum().item() == 7 * 4096


def test_copies_follow_cupys_stream_and_join_two_libraries(torch, cupy):
    src, middle, back = torch.zeros(100, device="cuda"), cupy.zeros(100, "f4"), cupy.zeros(100, "f4")
    src.fill_(0).sum().item()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
        torch.cuda._sleep(SLOW)
        src.fill_(7)
        cuferry.copy(src, middle, non_blocking=True)
        src.fill_(9)
        cuferry.copy(middle, back, non_blocking=True)
        assert not stream.done and back.get().tolist() == [7] * 100


@pytest.mark.parametrize("form", [lambda stream: stream, lambda stream: stream.cuda_stream])
def test_a_named_stream_counts_instead(torch, form):
    src, dst, stream = torch.zeros(100, device="cuda"), cuferry.pinned(100), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW)
        src.fill_(7)
    cuferry.copy(src, dst, stream=form(stream))
    assert (dst == 7).all()


@pytest.mark.parametrize("stream", [0, 1, 2, -1])
@pytest.mark.parametrize("route", ["dma", "kernel"])
def test_a_batch_on_each_special_stream(torch, stream, route):
    src, dst = torch.arange(20 * 1024).view(20, 1024).pin_memory(), torch.zeros(20, 1024, dtype=int, device="cuda")
    torch.cuda.synchronize()
    cuferry.copy_many(zip(src, dst), True, stream=stream, route=route)
    cuferry.synchronize()
    assert torch.equal(dst.cpu(), src)


def test_a_copy_keeps_its_arrays_until_it_ends_and_no_longer(torch):
    outs, busy, other = (
        [cuferry.pinned(1 << 20), torch.zeros(1 << 20, device="cuda")],
        torch.cuda.Stream(),
        torch.cuda.Stream(),
    )
    with torch.cuda.stream(other):
        on_device, on_host = torch.full((1 << 20,), 7.0, device="cuda"), torch.full((1 << 20,), 7.0).pin_memory()
    small = cuferry.pinned(4)
    watched = weakref.ref(small)
    torch.cuda.synchronize()
    with torch.cuda.stream(busy):
        torch.cuda._sleep(4 * SLOW)
        cuferry.copy(on_device, outs[0], non_blocking=True)
        cuferry.copy(on_host, outs[1], non_blocking=True)
        cuferry.copy(outs[1][:4], small, non_blocking=True)
    del on_device, on_host, small
    assert watched() is not None
    with torch.cuda.stream(other):
        litter = [torch.zeros(1 << 20, device="cuda"), torch.zeros(1 << 20, pin_memory=True)]
    busy.synchronize()
    assert (outs[0] == 7).all() and (outs[1] == 7).all() and not litter[0].any()
    deadline = time.monotonic() + 30
    while watched() is not None:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_allocated_memory_outlasts_the_kernels_that_read_it(torch, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    for name, value in ("sevens", 7), ("nines", 9):
        safetensors.save_file({"w": np.full(1 << 20, value, "f4")}, tmp_path / name)
    with torch.cuda.stream(torch.cuda.Stream()):
        sevens = torch.from_dlpack(cuferry.load_safetensors(tmp_path / "sevens")["w"])
        sevens.max().item()
        torch.cuda._sleep(4 * SLOW)
        largest = sevens.max()
        del sevens
        time.sleep(0.01)
        cuferry.load_safetensors(tmp_path / "nines")
        assert largest.item() == 7


def test_a_bad_index_on_the_device_is_raised_by_synchronize(torch):
    table, out = torch.ones(4, 8, device="cuda"), torch.zeros(2, 8, device="cuda")
    cuferry.copy(cuferry.view(table)[torch.tensor([1, 4]).cuda()], out, non_blocking=True)
    with pytest.raises(IndexError, match="index 4 at position 1"):
        cuferry.synchronize()


def test_pinned_indices_are_read_in_the_streams_order(torch):
    table, rows, out = torch.arange(9.0).cuda(), torch.zeros(2, dtype=int).pin_memory(), torch.zeros(2).cuda()
    wanted = torch.tensor([8, 3]).cuda()
    torch.cuda._sleep(SLOW)
    rows.copy_(wanted, non_blocking=True)
    cuferry.copy(cuferry.view(table)[rows], out, non_blocking=True)
    assert out.tolist() == [8, 3]


def test_graphs_hold_copies_and_their_tables(torch):
    pool, layers = torch.zeros(3, 40, 64).pin_memory(), [torch.zeros(20, 64, device="cuda") for _ in range(3)]
    flat, halves = torch.zeros(3, 40, 64, device="cuda"), torch.zeros(20, 64, dtype=torch.float16).pin_memory()
    rows, graph = cuferry.pinned(20, "i8"), torch.cuda.CUDAGraph()
    rows[:] = range(20)
    watched = weakref.ref(rows)
    with torch.cuda.graph(graph):
        cuferry.copy(cuferry.view(pool)[:, list(range(39, 19, -1))], layers)
        cuferry.copy(cuferry.view(layers[2])[rows], halves, scale=[2] * 64)
        cuferry.copy_many(zip(pool.view(120, 64), flat.view(120, 64)), route="dma")
    del rows
    for value in 1, 5:
        pool.copy_(torch.arange(120.0).view(3, 40, 1) + value)
        # This would take over the tables' memory, had they been let go.
        cuferry.copy(cuferry.view(pool)[:, [0] * 20], [torch.empty_like(layer) for layer in layers])
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(torch.stack(layers).cpu(), pool[:, 20:].flip(1)) and torch.equal(flat.cpu(), pool)
        assert torch.equal(halves, 2 * layers[2].cpu().half()) and watched() is not None
    del graph
    gc.collect()
    deadline = time.monotonic() + 30
    while watched() is not None:
        assert time.monotonic() < deadline
        torch.cuda.synchronize()
        time.sleep(0.001)


def test_what_a_graph_cannot_hold_is_an_error(torch):
    out, scale, graph = torch.zeros(8, device="cuda"), torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    pinned = cuferry.pinned(8)
    with torch.cuda.graph(graph):
        for src, keywords in (np.ones(8, "f4"), {}), (pinned, {"route": "staged"}), (pinned, {"scale": scale}):
            with pytest.raises(RuntimeError, match="graph"):
                cuferry.copy(src, out, **keywords)
        out += 1
    graph.replay()
    assert out.tolist() == [1] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_pinned_scale_is_read_after_the_work_that_writes_it(torch, non_blocking):
    scale, seven = cuferry.pinned(1, "float32"), torch.full((1,), 7.0, device="cuda")
    ones, out = torch.ones(8).pin_memory(), torch.zeros(8, device="cuda")
    torch.cuda._sleep(100_000_000)
    cuferry.copy(seven, scale, non_blocking=True)
    cuferry.copy(ones, out, non_blocking=non_blocking, scale=scale)
    assert out.tolist() == [7] * 8


@pytest.mark.gpu
def test_a_small_copy_just_before_a_capture_is_kept_and_spoils_nothing(torch):
    host, out, graph = torch.ones(8).pin_memory(), torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    out += 0
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        cuferry.copy(host, out, non_blocking=True)
        graph.capture_begin()
        time.sleep(0.02)
        out += 1
        graph.capture_end()
        graph.replay()
        cuferry.synchronize()
        assert out.tolist() == [2] * 8


@pytest.mark.gpu
def test_parts_of_one_device_stack_are_copied_in_any_order(torch):
    layers = [torch.randn(6, 40, device="cuda") for _ in range(5)]
    stack, whole = cuferry.view(layers), torch.stack(layers).cpu().numpy()
    for index in 2 * [np.s_[:], np.s_[:, 2:], np.s_[:, :4], np.s_[::-1], np.s_[1:], np.s_[:, [5, 0]], np.s_[:, :, ::2]]:
        out = np.empty(whole[index].shape, np.float32)
        cuferry.copy(stack[index], out)
        assert np.array_equal(out, whole[index])
