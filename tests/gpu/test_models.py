"""Every way to get a model onto a GPU, and what its calls take and give."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import firebrick
from benchmarks.workloads import WORKLOADS, mlp
from firebrick import InputError
from firebrick.backend import backend as firebrick_backend
from firebrick.build import ptx_text
from firebrick.capture.trees import map_leaves

FIRST = torch.device("cuda", 0)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x
        return self.total * 2


@pytest.fixture
def policy():
    return mlp(4, 16, 2).requires_grad_(False)


@pytest.fixture
def model(gpu, policy):
    return firebrick.compile(policy, [(torch.randn(1, 4),), (torch.randn(9, 4),)], device="cuda")


def test_a_file_moves_between_the_cpu_and_the_gpu(gpu, moved, policy, tmp_path, close):
    x = torch.randn(3, 4)
    there = firebrick.compile(moved(policy), (gpu.put(x),))
    assert there.device == "cuda:0"
    there.save(tmp_path / "gpu.brick")
    firebrick.compile(policy, (x,)).save(tmp_path / "cpu.brick")
    assert b"cuda" not in (tmp_path / "gpu.brick").read_bytes()
    close(firebrick.load(tmp_path / "gpu.brick")(x), policy(x))
    close(there.to("cpu")(x), policy(x))
    loaded = firebrick.load(tmp_path / "cpu.brick", device=torch.device("cuda"))
    for each in (there, loaded, pickle.loads(pickle.dumps(loaded))):
        result = each(gpu.put(x))
        assert gpu.device_of(result) == FIRST
        close(gpu.get(result), policy(x))


def test_each_card_has_its_own_model(gpu, model, policy, close):
    with pytest.raises(firebrick.DeviceError, match=r"no cuda:99. This process sees cuda:0"):
        model.to("cuda:99")
    if gpu.cards() < 2:
        pytest.skip("there is one card")
    second, x = model.to("cuda:1"), torch.randn(2, 4)
    result = second(gpu.put(x, 1))
    assert (second.device, gpu.device_of(result)) == ("cuda:1", torch.device("cuda", 1))
    close(gpu.get(result), policy(x))
    with pytest.raises(InputError, match="is on cuda:0, but the model runs on cuda:1"):
        second(gpu.put(x))


def test_arrays_and_unusual_tensors_are_converted(gpu, model, policy, close):
    x = torch.randn(5, 4)
    for array in (x.numpy(), x.double().numpy(), np.asfortranarray(x.numpy()), x.tolist()):
        close(torch.from_numpy(model(array)), policy(x))
    wider = gpu.put(torch.cat([x, x], 1))
    negated = torch._neg_view(gpu.put(-x))
    for tensor in (gpu.put(x.double()), wider[:, 4:], negated, gpu.put(x).requires_grad_()):
        close(gpu.get(model(input=tensor)), policy(x))


def test_a_wrong_argument_is_explained(gpu, model):
    with pytest.raises(InputError, match=r"`input` is on cpu, but the model runs on cuda:0.\nPass `input.to"):
        model(torch.zeros(1, 4))
    with pytest.raises(InputError, match="`input` is on cuda:0, but the model runs on the CPU"):
        model.to("cpu")(gpu.put(torch.zeros(1, 4).double()))
    with pytest.raises(InputError, match="length 10 in dimension 0"):
        model(gpu.put(torch.zeros(10, 4)))
    with pytest.raises(InputError, match="has type bool"):
        model(gpu.put(torch.zeros(1, 4, dtype=torch.bool)))


def test_a_bad_index_is_an_error_and_the_card_goes_on(gpu):
    table = nn.Embedding(10, 300).requires_grad_(False)
    model = firebrick.compile(table, [(torch.tensor([1]),), (torch.ones(400).long(),)], device="cuda")
    for bad in (10, -1, 2**40):
        with pytest.raises(InputError, match=f"index {bad} is out of range for size 10"):
            model(gpu.put(torch.tensor([3] * 200 + [bad])))
        assert torch.equal(gpu.get(model(gpu.put(torch.tensor([9, 0])))), table.weight[[9, 0]])


def test_state_carries_over_streams_and_devices(gpu):
    model, x = firebrick.compile(Counter(), (torch.ones(3),), device="cuda"), gpu.put(torch.ones(3))
    gpu.synchronize()
    for _ in range(4):
        with gpu.on_stream(gpu.new_stream()):
            model(x)
    twin, home = copy.copy(model), model.to("cpu")
    assert gpu.get(model(x)).tolist() == gpu.get(twin(x)).tolist() == home(torch.ones(3)).tolist() == [10] * 3
    assert home.to("cuda")(np.ones(3)).tolist() == [12] * 3
    model.reset()
    assert gpu.get(model(x)).tolist() == [2] * 3


def test_writes_reach_the_callers_tensor_or_array(gpu):
    model = firebrick.compile(lambda x, y: x.add_(y).sum(), (torch.ones(3), torch.ones(3)), device="cuda")
    both, array = gpu.put(torch.ones(3, 2)), np.ones(3, np.float32)
    model(both[:, 0], both[:, 1])
    model(array, np.ones(3))
    assert gpu.get(both).tolist() == [[2, 1]] * 3 and array.tolist() == [2] * 3
    with pytest.raises(InputError, match="shares memory with `y`"):
        model(both[:, 0], both[:, 0])
    with pytest.raises(InputError, match="broadcast"):
        model(both[0, 0].expand(3), both[:, 1])


def test_code_that_names_the_gpu_compiles(gpu):
    def shifted(x):
        steps = torch.arange(3, device="cuda") + torch.ones(3).cuda() + torch.ones(3).to("cuda:0")
        steps = torch.ops.aten.to.device(steps, torch.device("cuda"), torch.float64)
        return x + steps.to(device=torch.device("cuda"), dtype=x.dtype)

    x = gpu.put(torch.zeros(3))
    for compiled in (firebrick.compile(shifted, (x,)), firebrick.compile(shifted)):
        assert gpu.get(compiled(x)).tolist() == [2, 3, 4]


def test_the_decorator_follows_its_tensors(gpu, moved, policy, close):
    apply, there, x = firebrick.compile(lambda module, x: module(x)), moved(policy), torch.randn(3, 4)
    for _ in range(2):
        close(gpu.get(apply(there, gpu.put(x))), policy(x))
        close(apply(policy, x), policy(x))
    for module in (policy, there):
        module[0].weight.mul_(2)
    close(gpu.get(apply(there, gpu.put(x))), policy(x))
    with pytest.raises(InputError, match="is on cpu, but the call runs on cuda:0"):
        apply(there, x)


def test_the_backend_runs_there(gpu, moved, policy, close):
    compiled = torch.compile(moved(policy), backend=firebrick_backend, mode="reduce-overhead")
    for rows in (2, 5, 7):
        x = torch.randn(rows, 4)
        result = compiled(gpu.put(x))
        assert gpu.device_of(result) == FIRST
        close(gpu.get(result), policy(x))


def test_a_scripted_detector_runs_there(gpu, assert_same):
    ops = pytest.importorskip("torchvision.ops")

    def detect(features, corners, scores):
        boxes = torch.cat([corners, corners + 6], 1)[scores > 0.3]
        kept = torch.ops.torchvision.nms(boxes, scores[scores > 0.3], 0.4)[:5]
        return boxes[kept], ops.roi_align(features, [boxes[kept]], 2, sampling_ratio=2)

    def call():
        return torch.randn(1, 3, 16, 16), 10 * torch.rand(40, 2), torch.rand(40)

    example, other = call(), call()
    model = firebrick.compile(torch.jit.trace(detect, example), example, device="cuda")
    assert not model.fallbacks
    assert_same(tuple(map(gpu.get, model(*map(gpu.put, other)))), detect(*other), 1e-4, 1e-5)


def test_a_fallback_runs_between_kernels(gpu, close):
    def function(x):
        return torch.linalg.eigvalsh(x @ x.T) * 2

    x = torch.randn(4, 4)
    model = firebrick.compile(function, (gpu.put(x),))
    assert model.fallbacks
    close(gpu.get(model(gpu.put(x))), function(x))


def test_random_operators_draw_anew(gpu):
    x = gpu.put(torch.zeros(2000))
    model = firebrick.compile(lambda x: x + torch.rand(2000), (x,))
    first, second = gpu.get(model(x)), gpu.get(model(x))
    assert not torch.equal(first, second) and abs(first.mean() - 0.5) < 0.05


@pytest.mark.parametrize("name", ["linear", "drone_policy", "recurrent_policy"])
def test_a_small_policy_is_one_kernel(gpu, name, assert_same):
    workload = WORKLOADS[name]()
    model = firebrick.compile(workload.module, workload.examples, device="cuda")
    assert ptx_text(model.graph, 90).count(".entry") == 1
    (kernel,) = model.profile(*map(gpu.put, workload.timed))
    assert kernel.origins
    with torch.no_grad():
        assert_same(
            map_leaves(model(*map(gpu.put, workload.timed)), gpu.get), workload.module(*workload.timed)
        )
