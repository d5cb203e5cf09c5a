"""What each kind of error costs, as `data.error_costs` gives it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sweeper.errors import BadInput, hint, quoted
from sweeper.table.labels import Spelling
from trainers.arrays import Array


@dataclass(frozen=True)
class ErrorCosts:
    """By label, as `Spelling` writes it. An error that is not listed costs 1."""

    missing: Mapping[str, float]
    # Of giving one particular answer instead.
    confusing: Mapping[str, Mapping[str, float]]

    @classmethod
    def read(
        cls, given: Mapping[str, float | Mapping[str, float]], spelling: Spelling, known: Collection[str], place: str
    ) -> Self:
        """`known` are the table's labels and answers."""

        def spelled(name: str) -> str:
            if spelling(name) not in known:
                raise BadInput(f"{place}: {quoted(name)} is neither a label nor an answer. {hint(name, known)}")
            return spelling(name)

        missing, confusing = {}, {}
        for name, costs in given.items():
            if not isinstance(costs, Mapping):
                missing[spelled(name)] = costs
                continue
            confusing[spelled(name)] = own = {spelled(answer): cost for answer, cost in costs.items()}
            if own.pop(spelled(name), 0):
                raise BadInput(f"{place}: the right answer to {quoted(name)} is no error, so it must cost 0.")
        return cls(missing, confusing)

    def of(self, labels: Array, answers: Array | None, wrong: Array, names: Sequence[str]) -> Array:
        """Each row's cost, given how `wrong` it is from 0 to 1. `labels` and `answers` index `names`.

        No answer, which is -1, costs as much as the worst wrong one.
        """
        costs = np.array([self.missing.get(name, 1.0) for name in names], np.float32)[labels]
        for label, by_answer in self.confusing.items():
            if answers is not None and label in names:
                own = labels == names.index(label)
                listed = [by_answer.get(name, 1.0) for name in names]
                costs[own] = np.array([*listed, max(listed)])[answers[own]]
        return costs * wrong

    def matrix(self, classes: Sequence[str]) -> Array:
        """[labels, answers] among `classes`."""
        labels, answers = np.indices((len(classes),) * 2).reshape(2, -1)
        return self.of(labels, answers, labels != answers, classes).reshape(len(classes), -1)
