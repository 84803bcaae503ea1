"""Times a case file through cuferry's Python package and its C library, beside the command's times.

With --busy, it times `auto` against the other routes instead, from Python, on a loaded machine.
"""

import argparse
import math
import os
import re
import statistics
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import cuferry
import torch

import cases
from arrays import Arrays, End, lay_out
from c_library import CLibrary
from load import Products, Spinners
from results import RIVALS, Timed, cuferry_times, print_choice
from trial import Call, Unsupported, wall_clock, warm_median_us

INTERFACES = ("Python", "C")
# `auto` changes its route after two slow copies, and may then have to learn about the next route.
LEARNING_CALLS = 4
# A route is not tried if its prediction is this many times the best one, and this much more.
HOPELESS_FACTOR, HOPELESS_US = 5, 20_000

Measure = Callable[[Timed, Arrays], None]


def operand(end: End, turn: int) -> object:
    return cuferry.view(end.array)[end.sets[turn % len(end.sets)]] if end.sets else end.array


def from_python(arrays: Arrays, route: Any = "auto") -> Call:
    """A blocking `cuferry.copy`. Rows are picked on the clock."""
    if arrays.src.sets or arrays.dst.sets:
        return wall_clock(
            lambda turn: cuferry.copy(operand(arrays.src, turn), operand(arrays.dst, turn), route=route)
        )
    src, dst = arrays.src.array, arrays.dst.array
    return wall_clock(lambda _: cuferry.copy(src, dst, route=route))


def explain(arrays: Arrays) -> tuple[dict[str, float], str | None]:
    """The predicted microseconds of each route that applies, and the route that `auto` would take now."""
    text = cuferry.explain(operand(arrays.src, 0), operand(arrays.dst, 0))
    lines = re.findall(r"^[ *] (\w+) +([\d.]+) us", text, re.MULTILINE)
    choice = re.search(r"^choice: `(\w+)`", text, re.MULTILINE)
    return {route: float(micros) for route, micros in lines if route in RIVALS}, choice[1] if choice else None


def right_ones(case: Timed, arrays: Arrays, calls: dict[str, Call]) -> dict[str, Call]:
    """The calls that get every byte right. The others become the case's faults."""
    right = {}
    for name, call in calls.items():
        try:
            if arrays.trial.is_right(call):
                right[name] = call
            else:
                case.faults.append(f"{name}: the destination is wrong")
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            case.faults.append(f"{name}: {error}")
    return right


def time_interfaces(library: CLibrary, seconds: float, case: Timed, arrays: Arrays) -> None:
    calls = {"Python": from_python(arrays), "C": library.copy(arrays)}
    for name, call in right_ones(case, arrays, calls).items():
        case.micros[name] = warm_median_us(call, seconds)


def time_routes(products: Products, spinners: Spinners, seconds: float, case: Timed, arrays: Arrays) -> None:
    """Checks the routes with the load paused, and then times them beside it."""
    predicted, _ = explain(arrays)
    limit = HOPELESS_FACTOR * min(predicted.values()) + HOPELESS_US
    routes = ["auto", *(route for route, micros in predicted.items() if micros <= limit)]
    calls, times = right_ones(case, arrays, {route: from_python(arrays, route) for route in routes}), {}
    with spinners.running(), products.running():
        for route, call in calls.items():
            times[route] = warm_median_us(call, seconds, LEARNING_CALLS if route == "auto" else 1)
            if route == "auto":
                _, case.chose = explain(arrays)
    case.micros = times


def run(specs: list[dict[str, Any]], measure: Measure) -> list[Timed]:
    """Measures each case. One that fails is reported, and the others go on."""

    def fill(case: Timed, spec: dict[str, Any]) -> None:
        arrays = lay_out(spec)
        case.size = arrays.size
        measure(case, arrays)

    timed = [Timed(str(spec.get("name")), 0) for spec in specs]
    for case, spec in zip(timed, specs, strict=True):
        try:
            fill(case, spec)
        except Unsupported as why:
            print(f"{case.name} is left out: {why}", file=sys.stderr)
        except (LookupError, MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
            case.faults.append(f"{type(error).__name__}: {error}")
        for fault in case.faults:
            print(f"{case.name}: {fault}", file=sys.stderr)
    return timed


def print_gaps(timed: list[Timed], command: dict[str, float]) -> None:
    """Prints each interface's time and its ratio to the command's, with the worst first."""

    def ratios(case: Timed) -> dict[str, float]:
        own = command.get(case.name)
        return {name: micros / own for name, micros in case.micros.items()} if own else {}

    line = "{:<26}{:>13}{:>10}" + "{:>10}{:>7}" * len(INTERFACES)
    print("Median microseconds, and their ratio to the command's.")
    print(line.format("case", "bytes", "command", *(word for name in INTERFACES for word in (name, "ratio"))))
    for case in sorted(timed, key=lambda case: -max(ratios(case).values(), default=0)):
        cells = [(command.get(case.name), 1)]
        for name in INTERFACES:
            cells += [(case.micros.get(name), 1), (ratios(case).get(name), 2)]
        figures = (f"{value:.{places}f}" if value else "-" for value, places in cells)
        print(line.format(case.name, f"{case.size:,}", *figures))
    for name in INTERFACES:
        if compared := [case for case in timed if name in ratios(case)]:
            mean = statistics.geometric_mean(ratios(case)[name] for case in compared)
            extra = statistics.median(case.micros[name] - command[case.name] for case in compared)
            print(
                f"{name}, over {len(compared)} cases: geometric mean {mean:.2f}, median gap {extra:+.1f} us"
            )


def main() -> int:
    """Returns 0 if every copy was right, 1 if one failed, and 2 for a bad call."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a case file")
    parser.add_argument("library", type=Path, nargs="?", help="libcuferry.so, which is called through ctypes")
    parser.add_argument("results", type=Path, nargs="*", help="what `cuferry bench --json` printed")
    parser.add_argument("--busy", action="store_true", help="compare routes under load; takes only the cases")
    parser.add_argument(
        "--millis", type=float, default=20, help="the time for each measurement (default: 20)"
    )
    half = max(1, len(os.sched_getaffinity(0)) // 2)
    parser.add_argument(
        "--spinners", type=int, default=half, help="cores that --busy occupies (default: half)"
    )
    arguments = parser.parse_args()
    if bool(arguments.library) == arguments.busy:
        parser.error("give either the library or --busy")
    if not 0 < arguments.millis < math.inf or arguments.spinners < 0:
        parser.error("--millis must be above 0, and --spinners at least 0")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    device, seconds = torch.cuda.get_device_name(), arguments.millis / 1e3
    try:
        specs, command = cases.read(arguments.cases), cuferry_times(arguments.results, device)
        library = None if arguments.busy else CLibrary(arguments.library)
    except (AttributeError, KeyError, OSError, RuntimeError, ValueError) as error:
        parser.error(f"{type(error).__name__}: {error}")

    if library:
        print(device, flush=True)
        with closing(library):
            timed = run(specs, partial(time_interfaces, library, seconds))
        print_gaps(timed, command)
    else:
        with closing(Spinners(arguments.spinners)) as spinners, closing(Products()) as products:
            load = f"products of {products.micros / 1e3:.1f} ms and {arguments.spinners} spinning processes"
            print(f"{device}, beside {load}", flush=True)
            timed = run(specs, partial(time_routes, products, spinners, seconds))
        print_choice(timed)
    return int(any(case.faults for case in timed))


if __name__ == "__main__":
    sys.exit(main())
