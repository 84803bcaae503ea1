"""Times the stock ways to copy on a case file, against the results of `cuferry bench --json`."""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import batches
import cases
import experts
from native import Native
from pytorch import pytorch
from results import cuferry_times
from trial import Call, Trial, Unsupported

PEERS = ("driver", "CUB", "PyTorch", "mapped", "compiled", "CuPy", "JAX")
LINE = "{:<20}" + "{:>10}" * len(PEERS) + "  {:<9}{:>10}{:>8}"


class Comparison:
    """Prints a line for each copy, and notes the peers that fail."""

    def __init__(self, native: Native, cuferry: dict[str, float]) -> None:
        self.native, self.cuferry, self.failed = native, cuferry, False

    def fail(self, what: str, why: object) -> None:
        """Says why something has no time, and goes on."""
        print(f"{what}: {why}", file=sys.stderr)
        self.failed |= not isinstance(why, Unsupported)

    def line(self, name: str, trial: Trial, peers: dict[str, Callable[[], Call]]) -> float | None:
        """Times each peer that applies, and returns the best one's time over cuferry's."""
        times = {}
        for peer, set_up in peers.items():
            try:
                micros = trial.median_us(set_up())
            except Unsupported:
                continue
            except RuntimeError as error:
                self.fail(f"{name} by {peer}", error)
                continue
            if micros is None:
                self.fail(f"{name} by {peer}", "the destination is wrong")
            else:
                times[peer] = micros
        best, own = min(times, key=times.__getitem__, default="-"), self.cuferry.get(name)
        ratio = times[best] / own if times and own else None
        *theirs, ours = (f"{micros:.1f}" if micros else "-" for micros in [*map(times.get, PEERS), own])
        print(LINE.format(name, *theirs, best, ours, f"{ratio:.2f}" if ratio else "-"), flush=True)
        return ratio

    def case(self, spec: dict[str, Any]) -> float | None:
        """Compares one case of a file."""
        try:
            case = cases.Case(spec)
        except (Unsupported, KeyError, TypeError, ValueError, RuntimeError) as error:
            self.fail(f"{spec.get('name')} is left out", error)
            return None
        stock = (self.native.driver, self.native.cub, pytorch)
        expert = (experts.mapped_view, experts.compiled, experts.with_cupy, experts.with_jax)
        peers = zip(PEERS, stock + expert, strict=True)
        return self.line(spec["name"], case.trial, {name: partial(peer, case) for name, peer in peers})

    def batch(self, name: str, trial: Trial, calls: dict[str, Call]) -> None:
        """Compares one batch."""
        self.line(name, trial, {peer: partial(calls.__getitem__, peer) for peer in calls})


def main() -> int:
    """Returns 0 if every peer that ran was right, 1 if one failed, and 2 for a bad call."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the shared library built from native.cu")
    parser.add_argument("cases", type=Path, help="a case file")
    parser.add_argument("results", type=Path, nargs="*", help="what `cuferry bench --json` printed")
    parser.add_argument("--batches", action="store_true", help="also time the mixed batches and six faces")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    device = torch.cuda.get_device_name()
    try:
        specs, native = cases.read(arguments.cases), Native(arguments.library)
        comparison = Comparison(native, cuferry_times(arguments.results, device))
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"{type(error).__name__}: {error}")

    print(f"{device}, PyTorch {torch.__version__}. Median microseconds; a ratio above 1 favours cuferry.")
    print(LINE.format("case", *PEERS, "best", "cuferry", "ratio"))
    if ratios := [ratio for spec in specs if (ratio := comparison.case(spec))]:
        print(
            f"geometric mean over {len(ratios)} of {len(specs)} cases: {statistics.geometric_mean(ratios):.2f}"
        )
    if arguments.batches:
        comparison.batch("mixed-batch-h2d", *batches.mixed(native, "pinned", "device"))
        comparison.batch("mixed-batch-d2h", *batches.mixed(native, "device", "pinned"))
        comparison.batch("six-faces-d2h", *batches.six_faces())
    return int(comparison.failed)


if __name__ == "__main__":
    sys.exit(main())
