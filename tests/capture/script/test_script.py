import zipfile
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import firebrick
from firebrick import CompileError, Input

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning",
    "ignore:.*torch.jit.*deprecated",
    "ignore:.*always returns",
    "ignore:.*quantize",
)


class Upsampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv1d(3, 3, 3, padding=1), nn.ConvTranspose1d(3, 2, 4, 4)])

    def forward(self, frames: Tensor, pitch: Tensor, gain: float = 2.0):
        for convolution in self.convolutions:
            frames = convolution(F.leaky_relu(frames, 0.1))
        source = F.interpolate(pitch[:, None], scale_factor=4.0, mode="linear", align_corners=True)
        return frames + gain * source


def upsampler_call(length):
    return torch.randn(1, 3, length), torch.rand(1, length)


@pytest.mark.parametrize("form", ["traced", "scripted", "frozen"])
def test_a_module_serves_its_whole_range(form, assert_same):
    module = Upsampler().eval()
    script = torch.jit.trace(module, upsampler_call(7)) if form == "traced" else torch.jit.script(module)
    script = torch.jit.freeze(script) if form == "frozen" else script
    ranges = (
        Input(min_shape=(1, 3, 1), opt_shape=(1, 3, 8), max_shape=(1, 3, 40)),
        Input(min_shape=(1, 1), opt_shape=(1, 8), max_shape=(1, 40)),
    )
    model = firebrick.compile(script, ranges)
    assert not model.fallbacks
    for call in map(upsampler_call, range(1, 41)):
        assert_same(model(*call), module(*call).detach())


def test_sizes_in_tensors_stay_sizes(check):
    def pad(x):
        size = torch.stack([torch.as_tensor(x.shape[0]), torch.as_tensor(x.shape[1])])
        padded = torch.stack([size]).max(0).values
        padded += 7
        padded = padded // 8 * 8
        return F.pad(x, [0, padded[1] - size[1], 0, padded[0] - size[0]]), size

    model = check(torch.jit.trace(pad, torch.randn(5, 9)), shapes=[(2, 3), (20, 30)], probes=[(8, 17)])
    assert not any("scalar_dense" in n.op or "item" in n.op for n in model.graph.variants[0].body.nodes)


def test_anchors_follow_the_size_of_a_map(check):
    def anchors(x):
        steps = [torch.arange(0.0, n * 4, 4, dtype=torch.float32) for n in x.shape]
        return torch.stack(torch.meshgrid(steps, indexing="xy"), -1)

    check(torch.jit.trace(anchors, torch.randn(5, 9)), shapes=[(2, 3), (20, 30)], probes=[(8, 17)])


def test_a_size_that_is_changed_through_a_view_is_read_again(check):
    def grow(x):
        size = torch.stack([torch.as_tensor(x.shape[0])] * 2)
        size[0] += 2
        return x.new_ones(size[0])

    check(torch.jit.trace(grow, torch.randn(5)), shapes=[(2,), (9,)], probes=[(4,)])


def test_a_file_traced_on_a_gpu_compiles_without_one(tmp_path, assert_same):
    def shift(x):
        return x.to("cpu", torch.float64) + torch.arange(x.shape[0], device="cpu")

    torch.jit.trace(shift, torch.randn(4)).save(str(tmp_path / "host.ts"))
    with zipfile.ZipFile(tmp_path / "host.ts") as host, zipfile.ZipFile(tmp_path / "gpu.ts", "w") as gpu:
        for name in host.namelist():
            gpu.writestr(name, host.read(name).replace(b'device("cpu")', b'device("cuda:0")'))
        assert any(b"cuda:0" in gpu.read(name) for name in gpu.namelist())
    model = firebrick.compile(tmp_path / "gpu.ts", Input(min_shape=(1,), max_shape=(9,)))
    x = torch.randn(6)
    assert_same(model(x), shift(x))


def test_lists_tuples_and_branches_on_sizes(check):
    def pieces(x: Tensor, extra: Tensor | None = None):
        parts = [x * i for i in range(1, 4)]
        if x.size(0) > 4:
            parts.append(x[:2])
        if extra is not None:
            parts = [extra]
        return torch.cat(parts), {"last": parts[-1], "sum": x.sum()}

    check(torch.jit.script(pieces), shapes=[(2,), (9,)], probes=[(4,), (5,)])


def test_a_branch_and_a_loop_that_data_decides(check):
    def shrink(x: Tensor):
        turns = 0
        while bool(x.abs().max() > 1):
            x = x / 2
            turns += 1
        return x + turns if bool(x.sum() > 0) else x - 1

    calls = [(torch.tensor([value, 0.25]),) for value in (9.0, -20.0, 0.5)]
    check(torch.jit.script(shrink), examples=calls[0], probes=calls[1:])


def test_a_loop_over_a_dynamic_size_writes_in_place(check):
    def ramp(x: Tensor):
        rows, total = torch.zeros_like(x), torch.zeros(3)
        for t in range(x.size(0)):
            total += x[t]
            rows[t] = total * t
        return rows, total

    model = check(torch.jit.script(ramp), shapes=[(2, 3), (200, 3)], probes=[(17, 3)], atol=1e-3, rtol=1e-5)
    assert len(model.graph.variants) == 1


def through_a_branch(x: Tensor):
    kept = x.clone()
    chosen = kept if bool(x.sum() > 100) else kept * 2
    chosen.add_(1)
    return kept


def through_a_loop(x: Tensor):
    while bool(x.sum() > 100):
        x -= 1
    return x * 2


@pytest.mark.parametrize("function", [through_a_branch, through_a_loop])
def test_a_write_that_a_copy_would_hide_is_refused(function):
    with pytest.raises(CompileError, match="under one name and read under another"):
        firebrick.compile(torch.jit.script(function), torch.randn(3))


def test_a_raise_that_data_decides_fails_the_call(check):
    def root(x: Tensor):
        assert bool((x >= 0).all())
        return x.sqrt()

    model = check(torch.jit.script(root), examples=(torch.rand(4),))
    with pytest.raises(firebrick.InputError):
        model(-torch.ones(4))


def test_attributes_that_change_are_state(assert_same):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total = self.total + x
            return self.total

    model = firebrick.compile(torch.jit.script(Total().eval()), torch.ones(3))
    assert_same([model(torch.ones(3)) for _ in range(2)], [torch.ones(3), torch.full((3,), 2.0)])


def test_a_scripted_module_in_training_mode_is_refused():
    with pytest.raises(CompileError, match="training mode"):
        firebrick.compile(torch.jit.script(nn.Dropout()), torch.randn(50))


def test_what_one_side_of_a_branch_assumes_does_not_bind_the_other(check):
    def best(x: Tensor):
        rows = x[x[:, 0] > 0]
        if rows.size(0) > 0:
            return rows.reshape(rows.size(0), -1, 2).max(0)[0]
        return x.new_zeros(2, 2)

    check(torch.jit.script(best), examples=(torch.randn(9, 4),), probes=[(-torch.ones(9, 4),)])


def test_what_a_loop_assumes_does_not_bind_a_call_with_no_turn(check):
    def spread(x: Tensor):
        rows, total = x[x[:, 0] > 0], x.new_zeros(4)
        for i in range(rows.size(0)):
            total = total + rows.reshape(rows.size(0), -1).max(0)[0] - rows[i]
        return total

    check(torch.jit.script(spread), examples=(torch.randn(9, 4),), probes=[(-torch.ones(9, 4),)])


def test_a_branch_whose_sides_differ_in_rank(check):
    def paired(x: Tensor):
        rows, found = x[x[:, 0] > 0], [x.sum()]
        if rows.size(0) > 0:
            rows = rows.reshape(rows.size(0), -1, 2)
        found.append(rows.sum(0).flatten() * rows.dim())
        return found, None

    check(torch.jit.script(paired), examples=(torch.randn(9, 4),), probes=[(-torch.ones(9, 4),)])


def test_a_result_whose_rank_data_decides_is_refused():
    def either(x: Tensor):
        return x[None] if bool(x.sum() > 0) else x

    with pytest.raises(CompileError, match="different ranks"):
        firebrick.compile(torch.jit.script(either), torch.randn(3))


def test_state_that_is_assigned_after_such_a_branch_is_refused():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.total = self.total + (x[None] if bool(x.sum() > 0) else x).sum()
            return self.total

    with pytest.raises(CompileError, match="state cannot be assigned"):
        firebrick.compile(torch.jit.script(Total().eval()), torch.ones(3))


def test_a_reshape_that_is_a_view_at_one_size_does_not_split_the_range(check):
    def cells(x):
        return x[::2].permute(1, 2, 0).reshape(-1, 3) + 1

    assert (
        len(check(torch.jit.trace(cells, torch.randn(5, 4, 3)), shapes=[(1, 1, 3), (9, 9, 3)]).graph.variants)
        == 1
    )


def test_a_write_through_a_reshape_reaches_its_source(check):
    def bumped(x: Tensor):
        y, z, held = x * 2, x * 3, [x]
        y.reshape(-1).add_(1)
        held.append(z.reshape(-1))
        held[1].add_(1)
        return y, z

    check(torch.jit.script(bumped), shapes=[(1, 3), (5, 3)])


class Span(NamedTuple):
    ends: tuple[Tensor, Tensor]
    width: Tensor


def test_a_named_tuple_keeps_its_names(check):
    def spans(x: Tensor):
        span = Span((x.min(), x.max()), x.max() - x.min())
        return [span], span.width

    (span,), _ = check(torch.jit.script(spans), shapes=(5,))(torch.arange(5.0))
    assert (type(span).__name__, span._fields, span.width) == ("Span", Span._fields, 4)


def test_a_quantised_layer_is_refused():
    layers = nn.Sequential(torch.ao.nn.quantized.dynamic.Linear(4, 4)).eval()
    with pytest.raises(CompileError, match="LinearPackedParams"):
        firebrick.compile(torch.jit.script(layers), torch.randn(2, 4))


def test_a_script_needs_examples():
    with pytest.raises(CompileError, match="no example call"):
        firebrick.compile(torch.jit.script(nn.ReLU()))


def test_an_unknown_operator_is_named_with_its_import(tmp_path):
    torch.jit.trace(lambda x: x.sin(), torch.randn(4)).save(str(tmp_path / "known.ts"))
    with zipfile.ZipFile(tmp_path / "known.ts") as known, zipfile.ZipFile(tmp_path / "odd.ts", "w") as odd:
        for name in known.namelist():
            odd.writestr(name, known.read(name).replace(b"torch.sin(", b"ops.warping.bend("))
    with pytest.raises(CompileError, match=r"`warping::bend`.*`import warping`"):
        firebrick.compile(tmp_path / "odd.ts", Input((4,)))
