"""What only a real card can show. The simulated one has its own tests of these rules."""

import threading

import pytest
import torch

import firebrick


@pytest.fixture(autouse=True)
def only_real(request):
    if not request.config.getoption("--real-gpu"):
        pytest.skip("needs --real-gpu")


def test_a_call_waits_for_its_stream_and_the_host_does_not(replayed, tower, close):
    x, stream = torch.randn(64, 160), torch.cuda.Stream()
    source, late = x.cuda(), torch.zeros(64, 160, device="cuda")
    with torch.cuda.stream(stream):
        replayed(late)  # the allocator's first block for a stream may wait
        torch.cuda.synchronize()
        torch.cuda._sleep(10**9)
        result = replayed(late.copy_(source))
        assert not stream.query()
        close(result.cpu(), tower(x))


def test_the_caller_can_capture_a_call(replayed, tower, close):
    x, graph, stream = torch.zeros(64, 160, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        replayed(x[:63])  # torch's libraries need a call before a capture
    with torch.cuda.graph(graph, stream=stream):
        result = replayed(x)
    x.normal_()
    graph.replay()
    close(result.cpu(), tower(x.cpu()))


def test_loading_leaves_another_threads_work_alone(replayed):
    done, errors = threading.Event(), []

    def work():
        try:
            while not done.is_set():
                noise = torch.randn(256, 256, device="cuda")
                assert (noise @ noise).isfinite().all().item()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        models = [firebrick.Model(replayed.graph, device="cuda") for _ in range(5)]
    finally:
        done.set()
        thread.join()
    assert not errors and all(model._executable.functions[0]._replays.tensors for model in models)


def test_graphs_outlive_the_clearing_of_torchs_caches(replayed, tower, close):
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    x = torch.randn(64, 160)
    close(replayed(x.cuda()).cpu(), tower(x))
