"""Features that give the answer away. `init` leaves them out, and a sweep refuses or names those that are listed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sweeper.errors import quoted
from sweeper.features.kinds import FeatureKind
from sweeper.table.cells import Column
from trainers.arrays import Array

AFTER_THE_FACT = {
    *("answer", "answers", "best", "completion", "correct", "cost", "error", "expected", "explanation", "feedback"),
    *("gold", "grade", "judge", "label", "latency", "oracle", "outcome", "output", "pred", "prediction", "price"),
    *("rationale", "reference", "response", "result", "route", "score", "solution", "target", "truth", "usd", "winner"),
    *("conf", "confidence", "loss", "reward", "ver", "verdict", "verifier"),
}
USAGE = {"duration", "elapsed", "ms", "seconds", "tokens"}
BINS = 32
_LABEL = "the label"
# A column that removes this share of the errors of guessing an outcome blind is taken to decide it.
TELLING = 0.9
# A number that follows an outcome with this squared correlation is a copy of it, with noise. A smooth number that
# decides an outcome by a threshold stays below it.
COPYING = 0.8


@dataclass(frozen=True)
class Leak:
    """A sign that a feature gives the answer away.

    `reason` continues a sentence about the column. `certain` says that the sweep stops unless the column is trusted.
    """

    reason: str
    certain: bool = False


@dataclass(frozen=True)
class Secrets:
    """What a router must not know beforehand, on some rows."""

    models: Sequence[str]
    # The models whose other columns are known only once the router has chosen.
    asked_later: Sequence[str]
    # Each outcome's value per row, under a phrase that names it.
    values: Mapping[str, Array]
    # One row of each unit, since repeats agree with one another whatever the column.
    independent: Array

    @classmethod
    def of(cls, right: Mapping[str, Array], labels: Array | None, reads_predictor: bool, units: Array) -> Secrets:
        """`right` says how right each model was, the predictor first. `labels` are numbered."""
        values = {f"whether {quoted(name)} was right": np.nan_to_num(grades) for name, grades in right.items()}
        each = list(values.values())
        values |= {"how many models were right": np.sum(each, 0), "whether any model was right": np.max(each, 0)}
        values |= {f"where {quoted(name)} does better": each[j] > each[0] for j, name in enumerate(right) if j}
        values |= {f"what {quoted(name)} gains": each[j] - each[0] for j, name in enumerate(right) if j}
        values |= {} if labels is None else {_LABEL: labels}
        models = list(right)
        unseen = models[1:] if reads_predictor else models
        return cls(models, unseen, values, np.sort(np.unique(units, return_index=True)[1]))


def find_leak(column: Column, kind: FeatureKind, secrets: Secrets) -> Leak | None:
    """The strongest sign that a column gives an outcome away, if there is one.

    It goes by the column's values and by its name. A leak is certain where the values all but decide who was right,
    where they are a copy of the label, or where they all but decide the label and the name agrees.
    """
    by_name = _suspect_name(column.name, secrets)
    summaries = kind.summaries(column.take(secrets.independent))
    outcomes = {phrase: values[secrets.independent].astype(np.float64) for phrase, values in secrets.values.items()}
    right = outcomes[next(iter(outcomes))]
    # A good predictor's own answer all but gives the label too, but not on the rows where it errs.
    if _LABEL in outcomes and not any(_corrects(_binned(s), outcomes[_LABEL], right < 0.5) for s in summaries[:BINS]):
        del outcomes[_LABEL]
    if numbers := [values for values in summaries if values.dtype.kind == "f"]:
        follows = squared_correlations(np.column_stack(numbers), np.column_stack(list(outcomes.values()))).max(0)
        if follows.max() > COPYING:
            return Leak(f"is a copy of {list(outcomes)[follows.argmax()]}", certain=True)
    found = None
    for binned in map(_binned, summaries[: BINS if len(summaries) <= BINS else 1]):
        for phrase, outcome in outcomes.items():
            if _decides(binned, np.round(outcome)):
                if _decides(np.round(outcome), binned):
                    return Leak(f"is a copy of {phrase}", certain=True)
                found = found or Leak(f"all but decides {phrase}", certain=phrase != _LABEL or by_name is not None)
    return found or (Leak(by_name) if by_name else None)


def squared_correlations(numbers: Array, outcomes: Array) -> Array:
    """[numbers, outcomes], from the columns of both. 0 for an outcome that varies on too few rows to tell."""
    numbers, outcomes = (values - values.mean(0) for values in (numbers.astype(np.float64), outcomes))
    spreads = np.outer((numbers**2).sum(0), (outcomes**2).sum(0))
    telling = (spreads > 0) & ((outcomes**2).sum(0) >= 3)
    return np.divide((numbers.T @ outcomes) ** 2, spreads, out=np.zeros_like(spreads), where=telling)


def words_of(name: str) -> list[str]:
    """The words of a column's name, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _suspect_name(name: str, secrets: Secrets) -> str | None:
    words = words_of(name)
    runs = {"".join(words[start:stop]) for start in range(len(words)) for stop in range(start + 1, len(words) + 1)}
    owner = max((model for model in secrets.models if "".join(words_of(model)) in runs), key=len, default=None)
    if owner in secrets.asked_later:
        return f"seems to be known only after {quoted(owner)} has answered"
    own_output = owner is not None and {"pred", "prediction", "answer", "conf", "confidence"} & set(words)
    if (AFTER_THE_FACT & set(words) and not own_output) or (
        not owner and USAGE & set(words) and not {"input", "prompt"} & set(words)
    ):
        return "may give the answer away, going by its name"
    return None


def _binned(values: Array) -> Array:
    if values.dtype.kind == "i" or len(np.unique(values)) <= BINS:
        return values
    return np.searchsorted(np.quantile(values, np.linspace(0, 1, BINS)[1:-1]), values)


def _decides(values: Array, outcome: Array) -> bool:
    """Whether rows that share a value nearly always share an outcome, on enough rows to rule out chance."""
    order = np.argsort(values, kind="stable")
    alike = values[order][1:] == values[order][:-1]
    shares = np.unique(outcome, return_counts=True)[1] / len(outcome)
    differ_by_chance = 1 - (shares**2).sum()
    if alike.sum() * differ_by_chance < 5 or alike.mean() <= 0.5:
        return False
    return bool((outcome[order][1:] != outcome[order][:-1])[alike].mean() < (1 - TELLING) * differ_by_chance)


def _corrects(values: Array, labels: Array, erring: Array) -> bool:
    """Whether each value's commonest label is the true one on most of the `erring` rows."""
    values, labels = (np.unique(column, return_inverse=True)[1] for column in (values, labels))
    kinds = labels.max() + 1
    pairs, counts = np.unique(values * kinds + labels, return_counts=True)
    rarest_first, commonest = pairs[np.argsort(counts, kind="stable")], np.zeros(values.max() + 1, int)
    commonest[rarest_first // kinds] = rarest_first % kinds  # The last one written stays.
    return bool(2 * (commonest[values] == labels)[erring].sum() > erring.sum())
