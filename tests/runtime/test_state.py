"""State carries over between calls, belongs to one model, and survives failures and threads."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import firebrick


@pytest.fixture
def counter(files):
    return firebrick.load(files / "counter.brick")


def read(model, index=(1, 2)):
    total, calls = model(np.array(index))
    return total.item(), calls.item()


def test_state_carries_over_between_kinds_of_argument_until_it_is_reset(counter):
    assert read(counter) == (103, 1)
    assert counter(torch.tensor([1, 2]))[0] == torch.tensor(106.0)
    assert type(counter([1, 2])[0]) is np.ndarray
    assert read(counter) == (112, 4)
    counter.reset()
    assert read(counter) == (103, 1)


def test_a_failed_call_and_a_changed_result_leave_the_state_alone(counter):
    counter([1, 2])[0].fill(-1)
    for wrong in [1, 8], [1, 2, 3]:
        with pytest.raises(firebrick.InputError):
            counter(wrong)
    assert read(counter) == (106, 2)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda model: model.to("cpu"),
        lambda model: pickle.loads(pickle.dumps(model)),
    ],
)
def test_a_duplicate_goes_on_from_the_present_state_by_itself(counter, duplicate):
    read(counter)
    other = duplicate(counter)
    assert [read(other), read(other), read(counter)] == [(106, 2), (109, 3), (106, 2)]
    other.reset()
    assert [read(other), read(counter)] == [(103, 1), (109, 3)]


def test_the_file_and_the_profile_leave_the_present_state_out(counter, tmp_path):
    read(counter)
    counter.profile([1, 2])
    counter.save(tmp_path / "saved.brick")
    assert [read(firebrick.load(tmp_path / "saved.brick")), read(counter)] == [(103, 1), (106, 2)]


def test_calls_from_many_threads_are_serialised(counter):
    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(lambda _: [read(counter) for _ in range(2000)], range(8))
    seen = sorted(result for batch in batches for result in batch)
    assert seen == [(100 + 3 * n, n) for n in range(1, 16001)]
