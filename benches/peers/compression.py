"""Times compressed tables against flat DMA, on a language model's weights, keys and values."""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import cuferry
import safetensors.torch
import torch

from trial import FEWEST_SAMPLES, GPU, TIMED_SECONDS, repeat, wall_clock

NUMBERS = 1 << 27
TOKENS = 1024
# One in this many stretches of the weights is taken.
WEIGHT_SHARE = 24
# Rows of 2, 3 and 32 KiB.
WIDTHS = (1024, 1536, 16384)
TEXT = Path(__file__).parents[2] / "docs" / "guide.md"


def samples(name: str) -> dict[str, torch.Tensor]:
    """Each kind of numbers, flat. Keys and values are in the order of layer, token and head."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT.read_text(encoding="utf-8")).input_ids
    with torch.no_grad():
        layers = model(torch.tensor([tokens[:TOKENS]]), use_cache=True).past_key_values.layers
    weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    return {
        "weights": weights.unfold(0, max(WIDTHS), WEIGHT_SHARE * max(WIDTHS)).flatten().clone(),
        "keys": torch.cat([layer.keys.transpose(1, 2).flatten() for layer in layers]),
        "values": torch.cat([layer.values.transpose(1, 2).flatten() for layer in layers]),
    }


def rate(size: int, work: Callable[[int], object]) -> float:
    """Bytes a second."""
    return size / statistics.median(repeat(wall_clock(work), 0, TIMED_SECONDS / 2, FEWEST_SAMPLES))


def measure(numbers: torch.Tensor, width: int, dma: tuple[float, float]) -> list[float]:
    """The ratio of bytes, and then the speed over DMA's: flat up and down, and for a random half of the rows."""
    rows = NUMBERS // width
    plain = numbers.repeat(-(-NUMBERS // len(numbers)))[: rows * width].view(rows, width)
    table, back = cuferry.compressed(plain.shape), torch.zeros_like(plain)
    sets = [torch.randperm(rows, device=GPU)[: rows // 2] for _ in range(8)]
    half, other = back[: rows // 2], back[rows // 2 :][: rows // 2]
    down = rate(plain.nbytes, lambda _: cuferry.copy(plain, table))
    up = rate(plain.nbytes, lambda _: cuferry.copy(table, back))
    is_right, ratio = (
        torch.equal(back.view(torch.int16), plain.view(torch.int16)),
        plain.nbytes / table.link_bytes(),
    )
    rows_up = rate(half.nbytes, lambda turn: cuferry.copy(table[sets[turn % len(sets)]], half))
    rows_down = rate(half.nbytes, lambda turn: cuferry.copy(half, table[sets[turn % len(sets)]]))
    cuferry.copy(plain[: len(half)], table[sets[0]])
    cuferry.copy(table[sets[0]], other)
    if not (is_right and torch.equal(other.view(torch.int16), plain[: len(half)].view(torch.int16))):
        sys.exit(f"rows of {width} came back wrong")
    return [ratio, up / dma[0], down / dma[1], rows_up / dma[0], rows_down / dma[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="a file of a model's numbers")
    parser.add_argument("--take-from", metavar="MODEL", help="only write that file, which needs no GPU")
    arguments = parser.parse_args()
    if arguments.take_from:
        safetensors.torch.save_file(samples(arguments.take_from), arguments.samples)
        return
    kinds = safetensors.torch.load_file(arguments.samples, device=GPU)
    kinds["random bits"] = torch.randint(256, (2 * NUMBERS,), dtype=torch.uint8, device=GPU).view(
        torch.bfloat16
    )
    host = torch.empty(NUMBERS, dtype=torch.bfloat16, pin_memory=True)
    device = host.to(GPU)
    dma = rate(host.nbytes, lambda _: device.copy_(host)), rate(host.nbytes, lambda _: host.copy_(device))
    print(f"{torch.cuda.get_device_name()}; flat DMA: {dma[0] / 1e9:.1f} GB/s up, {dma[1] / 1e9:.1f} down\n")
    print("| Numbers | Row, KiB | Fewer bytes | Flat up | Flat down | Random rows up | Random rows down |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, numbers in kinds.items():
        for width in WIDTHS:
            figures = " | ".join(f"{figure:.3f}" for figure in measure(numbers, width, dma))
            print(f"| {name} | {width // 512} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
