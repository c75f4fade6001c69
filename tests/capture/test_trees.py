import collections
import dataclasses

import numpy as np
import pytest

from numlift.capture import trees
from numlift.errors import UnsupportedError

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Scaled:
    value: float
    unit: int = dataclasses.field(default=1, metadata={"static": True})

    def __post_init__(self):
        object.__setattr__(self, "value", self.value * 2)


def test_round_trip_keeps_order_classes_and_static_values():
    tree = {"z": [1.0, None, "a"], "a": Point(np.ones(2), (3,)), "m": Scaled(2.0)}
    leaves, structure = trees.flatten(tree)
    assert structure.paths() == ["['z'][0]", "['a'].x", "['a'].y[0]", "['m'].value"]
    rebuilt = structure.unflatten(leaves)
    assert list(rebuilt) == ["z", "a", "m"]
    assert rebuilt["z"] == [1.0, None, "a"]
    assert type(rebuilt["a"]) is Point
    assert rebuilt["m"] == tree["m"]


def test_structures_tell_equal_static_values_apart():
    structures = [trees.flatten(Scaled(1.0, unit))[1] for unit in (1, 1.0, True, 1)]
    assert len(set(structures)) == 3
    assert trees.flatten({"a": 1, "b": 2})[1] != trees.flatten({"b": 1, "a": 2})[1]


def test_matching_ignores_the_order_of_keys():
    structure = trees.flatten({"a": 1, "b": (2, 3)})[1]
    assert trees.flatten_like(structure, {"b": [5, 6], "a": 4}) == [4, 5, 6]
    with pytest.raises(ValueError, match="expected the structure"):
        trees.flatten_like(structure, {"a": 1, "c": (2, 3)})


def test_a_prefix_spreads_over_its_leaves():
    tree = ({"a": 1, "b": (2, 3)}, None, 4)
    assert trees.broadcast_prefix(({"b": None, "a": 1}, 0, 2), tree) == [1, None, None, 2]
    with pytest.raises(ValueError, match="does not match"):
        trees.broadcast_prefix((0, 0), tree)


def test_registered_container():
    class Box:
        def __init__(self, item, label):
            self.item, self.label = item, label

    trees.register_container(Box, lambda b: ([b.item], b.label), lambda label, c: Box(*c, label))
    doubled = trees.map_leaves(lambda x: 2 * x, Box(3, "lid"))
    assert (doubled.item, doubled.label) == (6, "lid")


def test_array_subclasses_are_refused_by_name():
    with pytest.raises(UnsupportedError, match="MaskedArray"):
        trees.as_array(np.ma.array([1.0], mask=[True]))
