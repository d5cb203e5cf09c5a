"""A date or a time as a feature."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sweeper.features.feature import Block, Feature, FitOptions
from sweeper.table import times
from sweeper.table.cells import Column
from trainers.arrays import Array


@dataclass(frozen=True)
class Moment(Feature):
    kind = "time"
    # The first and the last time in training, if the router may follow the trend between them.
    span: tuple[float, float] | None = None
    # The version of the reading rules in training, which decides what a zone abbreviation means.
    reader_version: int = 1

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return times.holds_times(column)

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        moments = times.seconds(training)
        span = (float(moments.min()), float(moments.max())) if options.may_follow_trend else None
        return cls(name, span, training.reader_version)

    def blocks(self, column: Column) -> Iterator[Block]:
        """The time of day as a point on a circle, the day of the week, and the trend."""
        moments = self._read_seconds(column)
        angle = 2 * np.pi * (moments % times.DAY) / times.DAY
        yield Block(np.column_stack([np.sin(angle), np.cos(angle)]).round(9))
        yield Block((moments // times.DAY % 7)[:, None] == np.arange(7), "indicators")
        if self.span:
            yield Block(moments.clip(*self.span)[:, None])

    def hashes(self, column: Column) -> Array:
        return self._read_seconds(column).astype(np.int64).view(np.uint64)

    def _read_seconds(self, column: Column) -> Array:
        return times.seconds(replace(column, reader_version=self.reader_version))
