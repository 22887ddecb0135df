from functools import partial

import pytest

from benchmarks import report, runtimes
from benchmarks.hardware import plain_flops
from benchmarks.measure import OURS, OURS_ON_TENSORS, Row, Timing, measure
from benchmarks.runtimes import Ready, Task
from benchmarks.workloads import WORKLOADS


def test_a_peer_that_is_wrong_or_broken_is_shown_as_failing(monkeypatch):
    def faulty(task):
        yield "wrong", lambda: Ready(lambda: task.workload.module(*task.workload.timed) * 1.001)
        yield "nan", lambda: Ready(lambda: task.workload.module(*task.workload.timed) * float("nan"))
        yield "broken", partial(int, "x")

    monkeypatch.setitem(runtimes.PEERS, "openvino", faulty)
    row = measure(Task("linear", WORKLOADS["linear"](), threads=1), ["eager", "openvino"], rounds=1)
    assert [name for name, t in row.timings.items() if t.seconds] == [OURS, OURS_ON_TENSORS, "eager"]
    assert list(row.timings["openvino"].failures) == ["wrong", "nan", "broken"]
    text = report.markdown(report.Run("a CPU", 1e11, 1, "float32", {}, [row]))
    assert "fails" in text and "OpenVINO (wrong): `ValueError: it is off by 1.0e-03" in text


def test_attention_is_counted():
    tokens, width, hidden, layers = 16, 64, 128, 2
    layer = tokens * width * (4 * width + 2 * hidden + 2 * tokens)
    assert plain_flops(WORKLOADS["history_policy"]()) == 2 * (
        tokens * 30 * width + layers * layer + width * 7
    )


def row(tier, ours, eager, openvino):
    seconds = {OURS: ours, OURS_ON_TENSORS: ours, "eager": eager, "openvino": openvino}
    return Row("model", tier, 10**9, {name: Timing(value) for name, value in seconds.items()})


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([row("control", 1, 4, 2), row("control", 1, 8, None)], "|control|2.00x|4.00x|5.66x|2.00x|"),
        ([row("control", 1, 4, 2), row("control", None, 8, 8)], "|control|fails|fails|fails|fails|"),
    ],
)
def test_means_are_geometric_and_hide_no_failure_of_ours(rows, line):
    assert line in report.markdown(report.Run("a CPU", 1e11, 1, "float32", {}, rows)).replace(" ", "")


def test_only_the_marked_part_of_a_page_is_replaced(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Method.\n")
    for title, body in ("one", "old"), ("two", "kept"), ("one", "new"):
        report.replace_section(page, title, body)
    lines = [line for line in page.read_text().splitlines() if line and not line.startswith("<!--")]
    assert lines == ["Method.", "## one", "new", "## two", "kept"]
