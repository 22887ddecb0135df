import copy
import dataclasses
import pickle

import pytest

from firebrick.graph.frozen import frozen


@frozen
class Point:
    x: int
    tag: str = dataclasses.field(default="", repr=False)


@frozen
class Other:
    x: int
    tag: str = ""


def test_it_is_a_value():
    point = Point(1, "a")
    assert point == Point(tag="a", x=1) == pickle.loads(pickle.dumps(point)) == copy.deepcopy(point)
    assert len({point, Point(1, "a"), Point(1), Point(2, "a"), Other(1, "a"), (1, "a")}) == 5
    assert repr(dataclasses.replace(point, x=2)) == "Point(x=2)"


@pytest.mark.parametrize("name", ["x", "tag", "new"])
def test_it_cannot_be_changed(name):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(Point(1), name, 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        delattr(Point(1), name)
