"""A run's results as Markdown, JSON and a plot."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import OURS, OURS_ON_TENSORS, OURS_STATIC, Row
from benchmarks.runtimes import PEERS

TITLES = {
    OURS: "Firebrick",
    OURS_ON_TENSORS: "On tensors",
    OURS_STATIC: "Static build",
    "eager": "Eager",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "aotinductor": "AOTInductor",
    "torchscript": "TorchScript",
}


@dataclass(frozen=True)
class Run:
    cpu: str
    peak_flops: float  # of one core
    threads: int
    precision: str
    versions: Mapping[str, str]
    rows: Sequence[Row]
    suite: str = "main"

    @property
    def title(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.suite.capitalize()} suite, {self.precision}, {threads}"

    @property
    def is_main(self) -> bool:
        return (self.suite, self.precision, self.threads) == ("main", "float32", 1)

    @property
    def runtimes(self) -> list[str]:
        return list(self.rows[0].timings)

    @property
    def peers(self) -> list[str]:
        return [name for name in self.runtimes if name in PEERS]

    def share_of_peak(self, row: Row, runtime: str) -> float | None:
        seconds = row.timings[runtime].seconds
        return seconds and row.flops / seconds / (self.peak_flops * self.threads)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, padded so that it also reads well in a terminal. Columns after the first hold numbers."""
    cells = [header, *rows]
    first, *others = [max(3, *map(len, column)) for column in zip(*cells)]
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in cells]
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def microseconds(seconds: float | None) -> str:
    if seconds is None:
        return "fails"
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1 if seconds < 1e-4 else 0}f}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def _times(run: Run) -> str:
    def cells(row: Row) -> list[str]:
        share = run.share_of_peak(row, OURS)
        times = (microseconds(timing.seconds) for timing in row.timings.values())
        return [row.workload, *times, ratio(row.speedup()), f"{share:.0%}" if share else ""]

    header = ["Workload", *(TITLES[name] for name in run.runtimes), "Over the best", "Of peak"]
    return table(header, map(cells, run.rows))


def _means(run: Run) -> str:
    peers = run.peers

    def cells(tier: str, rows: Sequence[Row]) -> list[str]:
        # One failure of ours leaves the tier with no mean. A peer's mean is over the workloads that it runs.
        if not all(row.timings[OURS].seconds for row in rows):
            return [tier, *["fails"] * (len(peers) + 2)]
        groups = (peers, *([peer] for peer in peers))
        best, *each = ([gain for row in rows if (gain := row.speedup(group))] for group in groups)
        means = (ratio(geometric_mean(gains) if gains else None) for gains in (best, *each))
        return [tier, ratio(min(best, default=None)), *means]

    tiers = {row.tier: [other for other in run.rows if other.tier == row.tier] for row in run.rows}
    header = ["Tier", "Least", "Over the best", *(TITLES[peer] for peer in peers)]
    return table(header, (cells(tier, rows) for tier, rows in (tiers | {"all": run.rows}).items()))


def _builds(run: Run) -> str:
    names = [OURS, *(peer for peer in run.peers if peer != "eager")]

    def cells(row: Row) -> list[str]:
        seconds = (row.timings[name].build_seconds for name in names)
        return [row.workload, *("fails" if s is None else f"{s:.1f}" for s in seconds)]

    return table(["Workload", *(TITLES[name] for name in names)], map(cells, run.rows))


def markdown(run: Run) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in run.versions.items())
    failures = [
        f"- {row.workload}, {TITLES[name]}{f' ({setting})' * bool(setting)}: `{error.replace('`', '')}`"
        for row in run.rows
        for name, timing in row.timings.items()
        for setting, error in timing.failures.items()
    ]
    parts = [
        f"{run.cpu}, with a measured peak of {run.peak_flops / 1e9:.0f} GFLOP/s per core. {versions}.",
        "Microseconds per call:",
        _times(run),
        "Their time over ours, as geometric means:",
        _means(run),
        *(["CPU seconds to compile or export:", _builds(run)] if run.is_main else []),
        *(["Settings that failed:", "\n".join(failures)] if failures else []),
    ]
    return "\n\n".join(parts)


def plot(run: Run, path: Path) -> None:
    """Each runtime's speed as a multiple of the fastest peer's, with a mark where the peak would put it."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.5 + 0.36 * len(run.rows)), layout="constrained")
    axes = figure.subplots()
    rows = [(row, row.timings[OURS].seconds * gain) for row in run.rows if (gain := row.speedup())]
    names = [row.workload for row, _ in rows]
    peak = run.peak_flops * run.threads
    for runtime, marker in zip((OURS, *run.peers), "os^vD"):
        speeds = [best / (row.timings[runtime].seconds or float("nan")) for row, best in rows]
        look = {"color": "firebrick", "s": 70, "zorder": 3} if runtime == OURS else {"s": 28, "alpha": 0.8}
        axes.scatter(speeds, names, marker=marker, label=TITLES[runtime], **look)
    axes.set_xscale("log", base=2)
    axes.set_xlim(axes.get_xlim())  # the peak of the smallest models lies far off the scale
    at_peak = [best * peak / (row.flops or float("nan")) for row, best in rows]
    axes.scatter(at_peak, names, marker="|", s=200, color="black", label="Plain arithmetic at peak")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="Speed over the fastest other runtime (further right is faster)", title=run.title)
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "firebrick"}):
        figure.savefig(path, metadata={"Date": None})


def replace_section(page: Path, title: str, body: str) -> None:
    """Put `body` between the page's markers of that title, in a new last section if there are none."""
    start, end = f"<!-- {title} -->", f"<!-- end of {title} -->"
    before, found, rest = page.read_text().partition(start)
    heading, after = ("", rest.partition(end)[2]) if found else (f"\n## {title}\n\n", "\n")
    page.write_text(f"{before}{heading}{start}\n\n{body}\n\n{end}{after}")


def publish(run: Run, docs: Path) -> None:
    stem = "performance" if run.is_main else f"performance-{run.suite}-{run.precision}-{run.threads}"
    (docs / f"{stem}.json").write_text(json.dumps(asdict(run), indent=1) + "\n")
    plot(run, docs / f"{stem}.svg")
    picture = f"![Speed over the fastest other runtime]({stem}.svg)"
    replace_section(docs / "performance.md", run.title, f"{picture}\n\n{markdown(run)}")
