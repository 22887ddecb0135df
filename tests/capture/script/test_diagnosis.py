import pytest
import torch
import torch.nn.functional as F

import firebrick
from firebrick import CompileError, Input

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated", "ignore:.*always returns"
)


def line_of(function, offset=1):
    return f"test_diagnosis.py:{function.__code__.co_firstlineno + offset}"


def test_a_size_that_fails_at_an_end_of_the_range():
    def rows(x):
        return x.view(int(x.shape[0]), 2, 2)

    with pytest.raises(CompileError, match=rf"(?s)size=\[5, 2, 2\].*{line_of(rows)}.*freezes"):
        firebrick.compile(torch.jit.trace(rows, torch.randn(5, 4)), Input(min_shape=(1, 4), max_shape=(8, 4)))


def test_a_size_that_fails_only_inside_the_range(tmp_path):
    def halves(x):
        return x.view(-1, int(x.shape[0]) // 2).sum(0)

    torch.jit.trace(halves, torch.randn(8)).save(str(tmp_path / "halves.ts"))
    with pytest.raises(CompileError, match=rf"(?s)shapes \(15,\).*size=\[-1, 4\].*{line_of(halves)}"):
        firebrick.compile(tmp_path / "halves.ts", Input(min_shape=(4,), max_shape=(16,)))


def restored(x):
    return F.avg_pool1d(x, 2).repeat_interleave(2, -1)


def test_a_size_that_makes_a_later_step_fail():
    def skip(x):
        padded = F.pad(restored(x), (0, int(x.shape[-1]) % 2))
        return torch.cat([x, padded])

    with pytest.raises(CompileError, match=rf"(?s)aten::cat.*pad=\[0, 0\].*{line_of(skip)}"):
        firebrick.compile(
            torch.jit.trace(skip, torch.randn(1, 8)), Input(min_shape=(1, 4), max_shape=(1, 16))
        )


def test_sizes_that_a_model_rejects_by_design_are_refused_at_the_call(check):
    def skip(x):
        return torch.cat([x, restored(x)])

    def quads(x):
        return x.view(-1, 4)

    for script in torch.jit.trace(skip, torch.randn(1, 8)), torch.jit.script(quads):
        model = check(script, shapes=[(1, 4), (1, 16)], probes=[(1, 12)])
        with pytest.raises(firebrick.InputError):
            model(torch.ones(1, 7))


def test_inputs_that_must_agree_are_not_taken_for_a_frozen_size(check):
    def mixed(a, b):
        return F.pad(a, (1, 1)) + b

    check(torch.jit.trace(mixed, (torch.ones(4), torch.ones(6))), shapes=[[(2,), (4,)], [(9,), (11,)]])
