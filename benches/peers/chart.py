"""Draws the results of `jobs.py --json` as an SVG, and prints their table."""

import argparse
import math
from html import escape
from pathlib import Path

from scores import Score, Scores

WIDTH, MARGIN, ROW, BAR = 760, 16, 21, 13
LABELS_END, RATIOS_END, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP = 300, 352, 360, 736, 84
MOST_TICKS = 8
# The picture has its own background, so it is legible even where the page's theme is not the system's.
STYLE = """
text { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 } .ratio { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #fff } .bar { fill: #2f81f7 } .grid { stroke: #d1d9e0 } .one { stroke: #1f2328 }
.link { stroke: #d4690f; stroke-width: 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117 }
  .grid { stroke: #3d444d } .one { stroke: #f0f6fc }
}
"""


def text(x: float, y: float, words: str, kind: str = "label", anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def upright(x: float, top: float, length: float, kind: str) -> str:
    return f'<path class="{kind}" d="M{x:.1f} {top:g}v{length:g}"/>'


def bar(x: float, top: float, length: float) -> str:
    return f'<rect class="bar" x="{x:g}" y="{top:g}" width="{length:.1f}" height="{BAR}"/>'


def legend(y: float) -> list[str]:
    return [
        bar(MARGIN, y - 11, 18),
        text(MARGIN + 24, y, "cuferry", "note"),
        upright(110, y - 12, BAR + 2, "one"),
        text(118, y, "the best stock way", "note"),
        upright(254, y - 12, BAR + 2, "link"),
        text(262, y, "what the link would allow", "note"),
    ]


def svg(scores: Scores) -> str:
    """A bar for each job, longest first."""
    jobs = sorted(scores.jobs, key=lambda job: -job.ratio)
    most = max(1.0, *(max(job.ratio, job.link_ratio or 0) for job in jobs))
    step = math.ceil(most / MOST_TICKS)
    end, height = step * math.ceil(most / step), ROW * len(jobs)

    def x(ratio: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * ratio / end

    def row(job: Score, top: float) -> list[str]:
        return [
            text(LABELS_END, top + 15, job.label, anchor="end"),
            text(RATIOS_END, top + 15, f"{job.ratio:.{2 if job.ratio < 2 else 1}f}×", "ratio", "end"),
            bar(PLOT_LEFT, top + (ROW - BAR) / 2, x(job.ratio) - PLOT_LEFT),
            *([upright(x(job.link_ratio), top + 2, ROW - 4, "link")] if job.link_ratio else []),
        ]

    title = "Speed-up over the best stock way, from Python"
    subtitle = f"{scores.device}. The geometric mean is {scores.mean():.2f}×."
    box = f'width="{WIDTH}" height="{PLOT_TOP + height + 32}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {box} viewBox="0 0 {WIDTH} {PLOT_TOP + height + 32}" role="img">',
        f"<title>{escape(title)}. {escape(subtitle)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" {box} rx="6"/>',
        text(MARGIN, 26, title, "title"),
        text(MARGIN, 46, subtitle, "note"),
        *legend(68),
    ]
    for tick in sorted({1, *range(step, end + 1, step)}):
        parts.append(upright(x(tick), PLOT_TOP, height, "grid"))
        parts.append(text(x(tick), PLOT_TOP + height + 17, f"{tick}×", "note", "middle"))
    for number, job in enumerate(jobs):
        parts += row(job, PLOT_TOP + ROW * number)
    return "\n".join([*parts, upright(x(1), PLOT_TOP, height, "one"), "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", type=Path, nargs="+", help="JSON files; of several, each time's median is taken"
    )
    parser.add_argument("--svg", type=Path, metavar="FILE", required=True, help="the picture to write")
    arguments = parser.parse_args()
    if arguments.svg.resolve() in [path.resolve() for path in arguments.runs]:
        parser.error("--svg names an input")
    try:
        scores = Scores.median([Scores.read(path) for path in arguments.runs])
        if not scores.jobs:
            raise ValueError("no job was timed")
        arguments.svg.write_text(svg(scores), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(scores.markdown())


if __name__ == "__main__":
    main()
