import gc

import ml_dtypes
import numpy
import pytest

import cuferry


def normal(*shape):
    return numpy.random.default_rng(0).standard_normal(shape).astype(ml_dtypes.bfloat16)


def read(view):
    out = numpy.empty(view.shape, ml_dtypes.bfloat16)
    cuferry.copy(view, out)
    return out.view(numpy.uint16)


def test_every_bit_pattern_comes_back():
    patterns = numpy.arange(1 << 16, dtype=numpy.uint16).reshape(64, 1024)
    table = cuferry.compressed((64, 1024))
    assert (table.shape, table.dtype, read(table).any()) == ((64, 1024), "bfloat16", False)
    cuferry.copy(patterns.view(ml_dtypes.bfloat16), table)
    assert numpy.array_equal(read(table), patterns)


def test_normal_numbers_take_fewer_bytes_and_convert():
    numbers, table = normal(20, 1536), cuferry.compressed((20, 1536))
    cuferry.copy(numbers.astype(numpy.float32), table)
    assert numbers.nbytes / table.link_bytes() > 1.38
    assert numpy.array_equal(read(table[::-2]), numbers[::-2].view(numpy.uint16))


def test_stacks_of_tables_are_picked_and_keep_their_tables():
    numbers, stack = normal(3, 2, 600), cuferry.view([cuferry.compressed((9, 600)) for _ in range(3)])
    gc.collect()
    cuferry.copy(numbers, stack[:, [7, 2]])
    assert numpy.array_equal(read(stack[[2, 0], [2, 7]]), numbers[[2, 0], [1, 0]].view(numpy.uint16))


def test_parts_of_rows_and_mixed_stacks_are_refused():
    table = cuferry.compressed((4, 64))
    with pytest.raises(ValueError, match="whole rows of 64"):
        cuferry.copy(normal(4, 32), table[:, :32])
    with pytest.raises(ValueError, match="only one is compressed"):
        cuferry.view([table[0], normal(64)])
    with pytest.raises(ValueError, match="only `kernel`"):
        cuferry.copy(normal(4, 64), table, route="dma")
    with pytest.raises(ValueError, match="compressed row is 0"):
        cuferry.compressed((4, 0))
    with pytest.raises(TypeError, match="only an array"):
        cuferry.register(table)
    assert not read(table).any()


@pytest.mark.gpu
def test_a_kv_cache_is_swapped_without_waiting_and_in_a_graph(torch):
    layers = [torch.randn(32, 3072, dtype=torch.bfloat16, device="cuda") for _ in range(4)]
    pool, back = cuferry.compressed((4, 100, 3072)), torch.zeros(4, 3, 3072, dtype=torch.bfloat16, device="cuda")
    blocks, slots = torch.tensor([31, 0, 5], device="cuda"), torch.tensor([9, 99, 1], device="cuda")

    def swap():
        cuferry.copy(cuferry.view(layers)[:, blocks], pool[:, slots], non_blocking=True)
        cuferry.copy(pool[:, slots], back, non_blocking=True)

    swap()
    assert torch.equal(back, torch.stack(layers)[:, blocks])
    cuferry.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        swap()
    layers[2].normal_()
    graph.replay()
    assert torch.equal(back, torch.stack(layers)[:, blocks])
