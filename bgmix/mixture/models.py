"""The 14 covariance models of Celeux and Govaert (1995), under mclust's names."""

from functools import cache
from typing import NamedTuple

IDENTITY, EQUAL, VARYING = range(3)


class Constraints(NamedTuple):
    """The three letters of a model's name: whether each factor of the covariances is the identity, equal or varying."""

    volume: int
    shape: int
    orientation: int


@cache
def parse_constraints(model: str) -> Constraints:
    return Constraints(*("IEV".index(letter) for letter in model.ljust(3, "I")))


def has_full_covariances(model: str) -> bool:
    return parse_constraints(model).orientation != IDENTITY


def count_parameters(model: str, component_count: int, column_count: int, has_noise: bool = False) -> int:
    """Return the number of free parameters, as mclust counts them."""
    constraints = parse_constraints(model)
    copies = {IDENTITY: 0, EQUAL: 1, VARYING: component_count}
    weights = component_count - 1
    means = component_count * column_count
    volumes = copies[constraints.volume]
    shapes = copies[constraints.shape] * (column_count - 1)
    orientations = copies[constraints.orientation] * column_count * (column_count - 1) // 2
    noise = 2 if has_noise else 0  # its weight and its volume
    return weights + means + volumes + shapes + orientations + noise
