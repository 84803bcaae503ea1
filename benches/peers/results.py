"""Reads what `cuferry bench --json` printed, and ranks `auto` among the routes."""

import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

POOR_SHARE = 0.85
# `auto` never takes `resident`.
RIVALS = ("dma", "kernel", "pack", "staged", "cpu")


@dataclass
class Timed:
    """A case: its bytes, the time of each route that was right, the route `auto` took, and what failed."""

    name: str
    size: int
    micros: dict[str, float] = field(default_factory=dict)
    chose: str | None = None
    faults: list[str] = field(default_factory=list)

    def share(self) -> float | None:
        """The speed of `auto` over the best other route's, and at most 1, so that noise makes up for no miss."""
        rivals = [self.micros[route] for route in RIVALS if route in self.micros]
        return min(1.0, min(rivals) / self.micros["auto"]) if rivals and "auto" in self.micros else None


@dataclass(frozen=True)
class Results:
    """One file."""

    device: str
    cases: list[Timed]


def read_case(row: dict[str, Any]) -> Timed:
    case = Timed(row["name"], row["bytes"], faults=[row["error"]] if row.get("error") else [])
    for outcome in row["routes"]:
        if outcome.get("wrong"):
            case.faults.append(f"{outcome['route']}: {outcome['wrong']}")
        elif outcome.get("median_us"):
            case.micros[outcome["route"]] = outcome["median_us"]
        if outcome["route"] == "auto":
            case.chose = outcome.get("chose")
    return case


def read_results(path: Path) -> Results:
    try:
        report = json.loads(path.read_text(encoding="utf-8-sig"))
        return Results(report["device"], [read_case(row) for row in report["cases"]])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not what `cuferry bench --json` prints: {error!r}") from None


def cuferry_times(paths: list[Path], device: str) -> dict[str, float]:
    """Each timed case's microseconds by `auto`, the default."""
    times: dict[str, float] = {}
    for path in paths:
        results = read_results(path)
        if results.device != device:
            raise ValueError(f"{path} was measured on {results.device}, and this is {device}")
        times |= {case.name: case.micros["auto"] for case in results.cases if "auto" in case.micros}
    return times


def print_choice(cases: list[Timed]) -> None:
    """Prints `auto`'s mean share of the best route's speed, and then the poor cases, worst first."""
    shares = [(share, case) for case in cases if (share := case.share())]
    if not shares:
        print("no case was timed by both `auto` and another route")
        return
    poor = sorted((pair for pair in shares if pair[0] < POOR_SHARE), key=lambda pair: pair[0])
    mean = statistics.fmean(share for share, _ in shares)
    print(f"Over {len(shares)} of {len(cases)} cases, auto has {mean:.3f} of the best route's speed.")
    print(f"Under {POOR_SHARE}: {len(poor)}" + (", with each route's microseconds" if poor else ""))
    for share, case in poor:
        times = ", ".join(f"{route} {micros:.1f}" for route, micros in case.micros.items())
        print(f"{share:.2f}  {case.name:<24}{case.size:>12,} B  took {case.chose or '-':<7} {times}")
