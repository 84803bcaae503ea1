"""Times whole jobs from Python: cuferry with its defaults, against the stock ways and the link."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import torch

from scores import Score, Scores
from trial import Unsupported, wall_clock, warm_median_us
from workloads import JOBS, Job, Method, noise

TIMED_SECONDS = 0.15
LINK_BYTES = 256 << 20


def median_us(method: Method) -> float:
    """The time from the call until the device is idle."""

    def finish(turn: int) -> None:
        method(turn)
        torch.cuda.synchronize()

    return warm_median_us(wall_clock(finish), TIMED_SECONDS)


def link_bytes_per_us() -> float:
    """The rate of flat DMA, in its faster direction."""
    host, device = (noise(memory, torch.float32, LINK_BYTES // 4) for memory in ("pinned", "device"))
    return LINK_BYTES / min(median_us(lambda _: device.copy_(host)), median_us(lambda _: host.copy_(device)))


def check(job: Job, way: str, method: Method) -> None:
    job.clear()
    torch.cuda.synchronize()
    result = method(0)
    torch.cuda.synchronize()
    if not job.is_right(result):
        raise RuntimeError(f"the result of {way} is wrong")


def score(name: str, label: str, job: Job, link_rate: float) -> Score:
    """Checks and times each way. Any that fails fails the job, so that no ratio is against a weaker one."""
    times = {}
    with closing(job):
        for way, method in job.stock.items():
            try:
                check(job, way, method)
            except Unsupported as why:
                print(f"{name}: {way} is left out: {why}", file=sys.stderr)
            else:
                times[way] = median_us(method)
        check(job, "cuferry", job.ours)
        ours = median_us(job.ours)
    return Score(name, label, job.link_bytes / link_rate if job.link_bytes else None, times, ours)


def main() -> int:
    """Returns 0 if every job was right, 1 if one failed, and 2 for a bad call."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only jobs whose names contain one of A,B")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times, for chart.py")
    arguments = parser.parse_args()
    chosen = [job for job in JOBS if any(part in job[0] for part in arguments.filter.split(","))]
    if not chosen:
        parser.error(f"no job matches; they are {', '.join(name for name, _, _ in JOBS)}")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"cannot write {arguments.json}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    torch.manual_seed(0)
    # The driver's batch call refuses the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        link_rate = link_bytes_per_us()
        scores = Scores(torch.cuda.get_device_name(), link_rate / 1e3, [])
        for name, label, set_up in chosen:
            try:
                scores.jobs.append(score(name, label, set_up(), link_rate))
            except Exception as error:  # noqa: BLE001 - each library has its own, and the other jobs go on
                print(f"{name} failed: {type(error).__name__}: {error}", file=sys.stderr)
            else:
                print(f"{name}: {scores.jobs[-1].ratio:.2f}", file=sys.stderr)
                if arguments.json:
                    scores.write(arguments.json)
    if arguments.json:
        scores.write(arguments.json)
    print(scores.markdown())
    return int(len(scores.jobs) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
