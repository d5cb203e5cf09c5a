"""Every point of a grid, once. Optuna's own grid would also vary the dimensions that cannot matter."""

from typing import Any

from sweeper import limits
from sweeper.config.dimensions import Dimension, Range
from sweeper.errors import BadInput
from sweeper.search.config import TrialConfig
from sweeper.search.space import SearchSpace


def grid_points(space: SearchSpace, file: str) -> list[TrialConfig]:
    """The grid's configurations. It counts like an odometer whose later wheels depend on the earlier ones."""
    points: list[TrialConfig] = []
    wheels: list[list[int]] = []  # Each holds its position and its size.
    turned = 0

    def choose(name: str, dimension: Dimension[Any], start: Any) -> Any:
        nonlocal turned
        values = (
            range(int(dimension.min), int(dimension.max) + 1) if isinstance(dimension, Range) else range(len(dimension))
        )
        if turned == len(wheels):
            wheels.append([0, len(values)])
        turned += 1
        return values[wheels[turned - 1][0]]

    while True:
        turned = 0
        points.append(space.draw(choose, None))
        if len(points) > limits.GRID:
            raise BadInput(
                f"{file}, space: the grid has more than the limit of {limits.GRID:,} points. "
                "List fewer values, or use search.method: tpe."
            )
        while wheels and wheels[-1][0] + 1 == wheels[-1][1]:
            wheels.pop()
        if not wheels:
            return points
        wheels[-1][0] += 1
