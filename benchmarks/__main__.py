"""`make bench`: time Firebrick and the other runtimes on the workloads, in one interleaved run."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from importlib.metadata import distributions

from benchmarks import report
from benchmarks.exports import ROOT
from benchmarks.hardware import cpu_name, peak_flops
from benchmarks.measure import OURS, TOLERANCE, measure
from benchmarks.runtimes import PEERS, Task, usual_peers
from benchmarks.suites import EVERY_WORKLOAD, SUITES


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", choices=SUITES, default="main")
    add("--workloads", nargs="+", choices=EVERY_WORKLOAD, metavar="NAME", help="these, in place of a suite")
    add("--peers", nargs="*", choices=PEERS)
    add("--threads", type=int, default=1)
    add("--precision", choices=TOLERANCE, default="float32")
    add("--static", action="store_true", help="also time a build for the timed size alone")
    add("--rounds", type=int, default=15, help="how many turns each runtime gets")
    add("--write", action="store_true", help="update docs/performance.md, with its plot and JSON")
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if options.write and (options.workloads or options.peers is not None):
        parser.error("--write publishes a whole run, so leave out --workloads and --peers")
    options.workloads = options.workloads or list(SUITES[options.suite])
    options.peers = usual_peers(options.workloads) if options.peers is None else options.peers
    return options


def main() -> int:
    options = parse()
    rows = []
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"] = empty  # compile times are those of a cold code cache
        for name in options.workloads:
            task = Task(name, EVERY_WORKLOAD[name](), options.threads, options.precision)
            rows.append(row := measure(task, options.peers, options.rounds, options.static))
            print(name, report.ratio(row.speedup()), file=sys.stderr)
    installed = {package.name: package.version for package in distributions()}
    versions = {name: installed[name] for name in ("torch", "llvmlite", *options.peers) if name in installed}
    peak = peak_flops(2 * options.rounds)
    run = report.Run(cpu_name(), peak, options.threads, options.precision, versions, rows, options.suite)
    print(report.markdown(run))
    if options.write:
        report.publish(run, ROOT / "docs")
    return 0 if all(row.timings[OURS].seconds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
