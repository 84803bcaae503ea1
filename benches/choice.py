"""Says how near `auto` came to the best route, in the results of `cuferry bench --json`."""

import argparse
import sys
from pathlib import Path

from peers.results import Timed, print_choice, read_results

YARDSTICK = "yardstick"


def rates(cases: list[Timed]) -> dict[str, float]:
    """Each timed case's GB/s by `auto`."""
    return {case.name: case.size / case.micros["auto"] / 1e3 for case in cases if "auto" in case.micros}


def flat_rate(cases: list[Timed]) -> float:
    for name, rate in rates(cases).items():
        if name.endswith(YARDSTICK) and rate:
            return rate
    raise ValueError(f"`auto` was timed on no case named `{YARDSTICK}`; `shapes.py --kind hard` makes one")


def print_rates(cases: list[Timed], flat: float) -> None:
    """Prints each case's rate, slowest first, and its share of the flat copy's."""
    print(f"{'case':<28}{'GB/s':>8}{'of flat':>9}")
    for name, rate in sorted(rates(cases).items(), key=lambda pair: pair[1]):
        print(f"{name:<28}{rate:>8.1f}{rate / flat:>9.2f}")


def main() -> int:
    """Returns 0 if every case was right, 1 if one was wrong or refused, and 2 for a bad call."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="what `cuferry bench --json` printed")
    parser.add_argument("--rates", action="store_true", help="print GB/s against each file's flat copy instead")
    arguments = parser.parse_args()
    try:
        files = [read_results(path) for path in arguments.results]
        yardsticks = [flat_rate(file.cases) for file in files] if arguments.rates else []
    except (OSError, ValueError) as error:
        parser.error(str(error))
    cases = [case for file in files for case in file.cases]
    print(", ".join(sorted({file.device for file in files})))
    if arguments.rates:
        for file, flat in zip(files, yardsticks, strict=True):
            print_rates(file.cases, flat)
    else:
        print_choice(cases)
    faults = [f"{case.name}: {fault}" for case in cases for fault in case.faults]
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
