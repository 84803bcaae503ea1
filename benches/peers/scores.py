"""The times of whole jobs, as a JSON file and as a Markdown table."""

import json
import math
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Score:
    """One job's microseconds: of its bytes by flat DMA if those bound it, of each stock way, and of cuferry."""

    name: str
    label: str
    link_us: float | None
    stock_us: dict[str, float]
    cuferry_us: float

    def __post_init__(self) -> None:
        times = [self.cuferry_us, *self.stock_us.values(), *([] if self.link_us is None else [self.link_us])]
        if not self.stock_us or not all(0 < micros < math.inf for micros in times):
            raise ValueError(f"{self.name} needs a stock way, and times above 0")

    @property
    def best(self) -> str:
        return min(self.stock_us, key=self.stock_us.__getitem__)

    @property
    def ratio(self) -> float:
        return self.stock_us[self.best] / self.cuferry_us

    @property
    def link_ratio(self) -> float | None:
        """The ratio of a copy that took only the link's time."""
        return self.stock_us[self.best] / self.link_us if self.link_us else None


def median_score(runs: list[Score]) -> Score:
    """The median of each time, over several runs of one job."""
    links = [run.link_us for run in runs if run.link_us]
    ways = dict.fromkeys(way for run in runs for way in run.stock_us)
    stock = {way: statistics.median(run.stock_us[way] for run in runs if way in run.stock_us) for way in ways}
    ours = statistics.median(run.cuferry_us for run in runs)
    return Score(runs[0].name, runs[0].label, statistics.median(links) if links else None, stock, ours)


@dataclass(frozen=True)
class Scores:
    """The jobs of a run, on one card."""

    device: str
    link_gb_per_s: float
    jobs: list[Score]

    @classmethod
    def read(cls, path: Path) -> "Scores":
        try:
            run = json.loads(path.read_text(encoding="utf-8-sig"))
            return cls(str(run["device"]), float(run["link_gb_per_s"]), [Score(**job) for job in run["jobs"]])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not what `jobs.py --json` writes: {error!r}") from None

    @classmethod
    def median(cls, runs: list["Scores"]) -> "Scores":
        """Each job's medians, over the runs that have it."""
        if len(devices := {run.device for run in runs}) > 1:
            raise ValueError(f"the runs are from different cards: {', '.join(sorted(devices))}")
        by_name: dict[str, list[Score]] = {}
        for job in (job for run in runs for job in run.jobs):
            by_name.setdefault(job.name, []).append(job)
        link = statistics.median(run.link_gb_per_s for run in runs)
        return cls(runs[0].device, link, [median_score(scores) for scores in by_name.values()])

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    def mean(self) -> float:
        return statistics.geometric_mean(job.ratio for job in self.jobs)

    def markdown(self) -> str:
        lines = [
            f"{self.device}, with flat DMA at {self.link_gb_per_s:.1f} GB/s.\n",
            "| Job | Link, us | Best stock way | us | cuferry, us | Ratio | Share of the link |",
            "|---|--:|---|--:|--:|--:|--:|",
        ]
        for job in self.jobs:
            link, share = (
                (f"{job.link_us:,.0f}", f"{job.link_us / job.cuferry_us:.2f}") if job.link_us else ("", "")
            )
            times = f"{job.stock_us[job.best]:,.0f} | {job.cuferry_us:,.0f}"
            lines.append(f"| `{job.name}` | {link} | {job.best} | {times} | {job.ratio:.2f} | {share} |")
        if self.jobs:
            lines.append(f"| Geometric mean | | | | | {self.mean():.2f} | |")
        return "\n".join(lines)
