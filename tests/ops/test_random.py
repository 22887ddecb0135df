import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import distributions

import firebrick

COUNT = 100_000
# Seeds come from the operating system, so bounds are set where a right generator fails once in 1e12 runs.
LARGEST_GAP = math.sqrt(math.log(2e12) / (2 * COUNT))

CONTINUOUS = {
    "rand": (lambda x: torch.rand(x.shape), distributions.Uniform(0, 1)),
    "rand_like": (lambda x: torch.rand_like(x.double()), distributions.Uniform(0, 1)),
    "uniform": (lambda x: x.clone().uniform_(-2, 5), distributions.Uniform(-2, 5)),
    "randn": (lambda x: torch.randn(x.shape), distributions.Normal(0, 1)),
    "normal": (lambda x: torch.normal(x + 3, 2.0), distributions.Normal(3, 2)),
    "normal_": (lambda x: x.clone().normal_(1, 4), distributions.Normal(1, 4)),
    "two draws": (lambda x: torch.randn_like(x) - torch.randn_like(x), distributions.Normal(0, 2**0.5)),
    "neighbours": (lambda x: torch.randn(COUNT, 4).sum(1), distributions.Normal(0, 2)),
    "exponential": (lambda x: x.clone().exponential_(3), distributions.Exponential(3)),
    "cauchy": (lambda x: x.clone().cauchy_(1, 2), distributions.Cauchy(1, 2)),
    "log_normal": (lambda x: x.clone().log_normal_(0, 0.5), distributions.LogNormal(0, 0.5)),
}
WEIGHTS = torch.tensor([1.0, 0, 3, 4])
DISCRETE = {
    "randint": (lambda x: torch.randint(1, 4, x.shape), [0, 1 / 3, 1 / 3, 1 / 3]),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.3), [0.7, 0.3]),
    "dropout": (lambda x: torch.nn.functional.dropout(x + 1, 0.75, training=True), [0.75, 0, 0, 0, 0.25]),
    "multinomial": (lambda x: torch.multinomial(WEIGHTS + x[0], COUNT, True), WEIGHTS / 8),
    "no replacement": (lambda x: torch.multinomial(WEIGHTS + x[:, None], 2)[:, 0], WEIGHTS / 8),
}


def draw(function):
    model = firebrick.compile(function, (torch.zeros(COUNT),))
    assert not model.fallbacks
    drawn, eager = model(torch.zeros(COUNT)), function(torch.zeros(COUNT))
    assert (drawn.shape, drawn.dtype) == (eager.shape, eager.dtype)
    return drawn


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws_follow_their_distribution(name):
    function, distribution = CONTINUOUS[name]
    quantiles = distribution.cdf(draw(function).double().sort().values)
    assert (quantiles - torch.linspace(0, 1, COUNT)).abs().max() < LARGEST_GAP


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws_follow_their_distribution(name):
    function, chances = DISCRETE[name]
    shares, chances = draw(function).long().bincount() / COUNT, torch.as_tensor(chances)
    assert (shares - chances).abs().max() < 2 * LARGEST_GAP
    assert (shares[chances == 0] == 0).all()


def test_a_half_precision_draw_stays_below_one():
    assert draw(lambda x: torch.rand_like(x, dtype=torch.bfloat16)).max() < 1


def test_randperm_is_a_shuffled_range():
    order = draw(lambda x: torch.randperm(len(x)))
    assert order.sort().values.equal(torch.arange(COUNT))
    assert not order.equal(torch.arange(COUNT))


def test_one_draw_has_one_value_wherever_it_is_used():
    def twice(x):
        noise = torch.randn_like(x)
        return noise + x - noise.flip(0).flip(0)

    assert not draw(twice).any()


def test_weights_that_are_not_a_distribution_are_an_input_error():
    model = firebrick.compile(lambda x: torch.multinomial(x * x, 1), (torch.ones(3),))
    with pytest.raises(firebrick.InputError, match="multinomial"):
        model(torch.zeros(3))


def test_no_call_thread_or_forked_child_repeats_a_draw():
    model, x = firebrick.compile(lambda x: x + torch.rand(8), (torch.zeros(8),)), torch.zeros(8).numpy()
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: model(x).tobytes(), range(100)))
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(model(x).tobytes()))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert len({*draws, queue.get(), model(x).tobytes()}) == 102
