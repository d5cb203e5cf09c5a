"""Playing policies on validation and test rows, on the driver."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from sweeper.dataset.encoded import Dataset
from sweeper.routing.decisions import CallTrace, trace_calls
from sweeper.routing.points import Point
from sweeper.routing.policy import Policy, TrialRouter
from sweeper.routing.scoring import Scorer, compute_final_scores
from sweeper.sampling import evenly
from trainers.arrays import Array
from trainers.data import Outcomes
from trainers.inference import NetworkInputs
from trainers.measure import Measure
from trainers.tensors import DeviceData
from trainers.transitions import get_transition_table

# "validation" gives each of those rows to the fold that held it out, which shows how right a router will be.
# "shipped" gives them to the router that ships, which shows what it will cost. "test" gives the test rows to that,
# and "every" all rows.
type View = Literal["validation", "shipped", "test", "every"]
# An offset keeps this far from every validation row's threshold, so that rounding cannot move a row across.
CLEARANCE = 1e-6
# Values this close differ only by the rounding of a matrix product, which depends on the library and the CPU.
ROUNDING_TOLERANCE = 1e-10
ROWS_PER_PASS = 4096


class Endings(NamedTuple):
    """How each row came by its answer."""

    answering: Array  # The model's number. With a combiner, that of the last one asked.
    column: Array  # Of `Outcomes`, for the answer that it got.
    paid: Array  # bool [rows, models]


@dataclass(frozen=True)
class Played:
    """What each row came to. Most plays are only compared by these figures, so the endings are found on demand."""

    loss: Array
    right: Array
    cost: Array
    find_endings: Callable[[], Endings]

    @cached_property
    def endings(self) -> Endings:
        return self.find_endings()

    def where(self, chosen: Array, other: Played) -> Played:
        """With the `chosen` rows as in `other`."""

        def either(ours: Array, theirs: Array) -> Array:
            return np.where(chosen, theirs.T, ours.T).T

        return Played(
            either(self.loss, other.loss),
            either(self.right, other.right),
            either(self.cost, other.cost),
            lambda: Endings(*map(either, self.endings, other.endings, strict=True)),
        )

    def measure(self) -> Measure:
        asked = self.endings.paid[:, 1:]
        means = (float(values.mean()) for values in (self.loss, self.right, self.cost, asked.any(1)))
        return Measure(*means, ratios=tuple(asked.mean(0).tolist()))  # type: ignore[misc, arg-type]


@dataclass(frozen=True)
class _Rows:
    index: Array
    outcomes: Outcomes
    units: Array
    keys: Array


class Evaluator:
    """Plays policies on at most `most_rows` of the validation rows and as many test rows, evenly spread.

    `trial_weights` gives a trial's weights by its number. A family puts any network of its own in `networks`.
    `previous_policies` are those that an earlier evaluation of the sweep stored: see `match_previous_values`.
    """

    def __init__(
        self,
        dataset: Dataset,
        trial_weights: Callable[[int], Mapping[str, Array]],
        most_rows: int | None = None,
        previous_policies: Collection[Policy] = (),
    ) -> None:
        host = dataset.data
        self.data, self.models = DeviceData(host), host.models
        self.yardstick = host.yardstick
        self.coverage = dataset.coverage
        self.networks: dict[str, Mapping[str, Array]] = {}
        self._dataset, self._trial_weights, self._scorer = dataset, trial_weights, Scorer(self.networks)
        self._previous_policies = previous_policies
        previous_values = [value for policy in previous_policies for value in (policy.offset, *policy.surcharges)]
        self._previous_values = np.unique([*previous_values, np.inf])
        self._rows: dict[View, _Rows] = {}
        for view in ("validation", "test"):
            index = evenly(host.splits.rows(view), most_rows or len(dataset.units))
            units = np.unique(dataset.units[index], return_inverse=True)[1]
            self._rows[view] = _Rows(index, host.outcomes.of_rows(index), units, dataset.keys[:, index])
        self._rows["every"] = _Rows(np.arange(len(dataset.units)), host.outcomes, dataset.units, dataset.keys)
        self._rows["shipped"] = self._rows["validation"]
        self._fold = np.zeros(len(dataset.units), np.int64)
        for number, fold in enumerate(host.splits.folds):
            self._fold[fold.held_out] = number
        self._raw: dict[tuple[object, View], Array] = {}
        self._get_trace = lru_cache(256)(self._trace_calls)
        self._figures = lru_cache(16)(self._find_figures)

    def on_rows(self, most_rows: int | None) -> Evaluator:
        """One with the same networks, for another number of rows."""
        splits, most = self.data.host.splits, most_rows or len(self._fold)
        if all(len(self._rows[part].index) == len(evenly(splits.rows(part), most)) for part in ("validation", "test")):
            return self
        other = Evaluator(self._dataset, self._trial_weights, most_rows, self._previous_policies)
        other.networks |= self.networks
        return other

    def rows(self, view: View) -> Array:
        return self._rows[view].index

    def outcomes(self, view: View) -> Outcomes:
        return self._rows[view].outcomes

    def units(self, view: View) -> Array:
        """Numbered from 0."""
        return self._rows[view].units

    def keys(self, view: View) -> Array:
        """[2, rows], as in `Dataset`."""
        return self._rows[view].keys

    def inputs(self, view: View) -> NetworkInputs:
        """Return a copy of the inputs of the rows of `view`."""
        return self._select_inputs(self._rows[view].index)

    def weights_of(self, policy: Policy) -> Mapping[str, Array]:
        if isinstance(policy, TrialRouter) and policy.network not in self.networks:
            self.networks[policy.network] = self._trial_weights(policy.trial)
        return self.networks[policy.network] if policy.network else {}

    def measure(self, policy: Policy, view: View) -> Measure:
        return self.play(policy, view).measure()

    def play(self, policy: Policy, view: View) -> Played:
        plain = _without_offset(policy), self._plain(view)
        trace = self._get_trace(*plain)
        indices = trace.find_ending_indices(policy.offset)
        loss, right, cost = (values.take(indices) for values in self._figures(*plain))
        return Played(loss, right, cost, lambda: _look_up(policy, trace.endings.take(indices)))

    def play_point(self, point: Point, view: View) -> Played:
        """As `Router` does it: a mix sends each row to one side by its key."""
        played = self.play(point.first, view)
        if not point.share:
            return played
        return played.where(self.keys(view)[int(point.reads_predictor)] < point.share, self.play(point.second, view))

    def offsets(self, policy: Policy, count: int) -> list[Policy]:
        """`policy` at up to `count` offsets, from deferring no validation row to deferring all, in even steps."""
        thresholds = self._get_trace(_without_offset(policy), self._plain("shipped")).thresholds.ravel()
        # Beyond the outermost rows, go far enough that unseen rows do the same.
        edges = np.concatenate([[-2e3], np.sort(thresholds[thresholds < np.inf]).clip(-1e3, 1e3), [2e3]])
        clear = np.flatnonzero(np.diff(edges) > 2 * CLEARANCE)
        chosen = clear[np.unique(np.searchsorted(clear, np.linspace(0, clear[-1], count)))]
        offsets = self.match_previous_values((edges[chosen] + edges[chosen + 1]) / 2)
        return [replace(policy, offset=offset) for offset in offsets.tolist()]

    def match_previous_values(self, values: Array) -> Array:
        """Return the offsets or surcharges in `values`, each replaced by a previous one that equals it up to rounding.

        MLflow's digests include their exact values, so a rerun would otherwise log unchanged routers again.
        """
        candidates = self._previous_values[np.searchsorted(self._previous_values[:-1], values - ROUNDING_TOLERANCE)]
        return np.where(candidates <= values + ROUNDING_TOLERANCE, candidates, values)

    def raw(self, policy: Policy, view: View) -> Array:
        """Return the raw scores [states, actions, rows] of the rows of `view`. The latest network's are cached."""
        key = policy.source, self._plain(view)
        if key not in self._raw:
            self.weights_of(policy)
            self._raw = {known: scores for known, scores in self._raw.items() if known[0] == policy.source}
            mean_scores = []
            held_out_scores = []
            row_indices = self._rows[view].index
            for rows in np.split(row_indices, range(ROWS_PER_PASS, len(row_indices), ROWS_PER_PASS)):
                inputs = self._select_exported_inputs(rows) if view == "every" else self._select_inputs(rows)
                scores = self._scorer.by_fold(policy, inputs)
                mean_scores.append(scores.mean(0))
                if view in ("validation", "shipped"):
                    held_out = scores[self._fold[rows] % len(scores), :, :, np.arange(len(rows))]
                    held_out_scores.append(np.moveaxis(held_out, 0, -1))
            self._raw[policy.source, "shipped" if view == "validation" else view] = np.concatenate(mean_scores, -1)
            if held_out_scores:
                self._raw[policy.source, "validation"] = np.concatenate(held_out_scores, -1)
        return self._raw[key]

    def _select_inputs(self, row_indices: Array) -> NetworkInputs:
        data = self._dataset.data
        return NetworkInputs(data.inputs, data.images).select_rows(row_indices)

    def _select_exported_inputs(self, row_indices: Array) -> NetworkInputs:
        """Return the inputs of the consecutive `row_indices`, as the exported router computes them."""
        inputs = self._select_inputs(row_indices)
        patch = self._dataset.as_shipped
        patched = slice(*np.searchsorted(patch.rows, [row_indices[0], row_indices[-1] + 1]))
        inputs.numbers[np.ix_(patch.rows[patched] - row_indices[0], patch.columns)] = patch.values[patched]
        return inputs

    def _plain(self, view: View) -> View:
        """With one fold, the router that ships is the one that was validated."""
        return "validation" if view == "shipped" and len(self.data.folds) == 1 else view

    def _trace_calls(self, policy: Policy, view: View) -> CallTrace:
        keys = self.keys(view)[int(policy.reads_predictor)]
        return trace_calls(policy, compute_final_scores(policy, self.raw(policy, view), keys))

    def _find_figures(self, policy: Policy, view: View) -> tuple[Array, Array, Array]:
        """The loss, rightness and cost of each ending that some offset gives a row. Each is [endings, rows]."""
        outcomes, every = self.outcomes(view), np.arange(len(self.rows(view)))
        each = [_look_up(policy, own) for own in self._get_trace(policy, view).endings]
        return (
            np.array([outcomes.loss[every, own.column] for own in each], np.float64),
            np.array([outcomes.right[every, own.column] for own in each], np.float64),
            np.array([np.einsum("ij,ij->i", own.paid, outcomes.price) for own in each]),
        )


def _look_up(policy: Policy, endings: Array) -> Endings:
    """`endings` are numbered as `trainers.transitions` says."""
    table = get_transition_table(policy.calls)
    return Endings(
        *(array.take(endings, 0) for array in (table.answering_models, table.outcome_columns, table.is_paid))
    )


def _without_offset(policy: Policy) -> Policy:
    return replace(policy, offset=0.0) if policy.offset else policy
