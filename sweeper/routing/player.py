"""Playing a router's point on the columns of a batch of rows."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sweeper.combining.combiner import Combiner, in_hand
from sweeper.errors import BadInput, quoted
from sweeper.features.outputs import OutputFeatures
from sweeper.routing.decisions import choose_next_model, trace_calls
from sweeper.routing.input_validation import InputValidator
from sweeper.routing.outage import Detour
from sweeper.routing.policy import Policy
from sweeper.routing.scoring import Scorer, compute_final_scores
from sweeper.routing.stored import StoredRouter
from sweeper.table.source import Columns
from trainers.arrays import Array
from trainers.data import LEADING_INPUTS
from trainers.inference import NetworkInputs
from trainers.transitions import get_transition_table

NOBODY = -1


class Moves(NamedTuple):
    route: Array  # [rows]: the model whose answer is given, or with a combiner, the last one asked
    asked: Array  # [rows, calls]: the experts asked, in order, and then `NOBODY`
    combined: Array  # [rows]: whether the combiner gives the label


@dataclass(frozen=True)
class Batch:
    """Some rows, as they have been read."""

    columns: Columns
    inputs: NetworkInputs
    # As `Encoder.keys` gives them, if any policy needs them.
    keys: tuple[Array, Array] | None
    # The raw scores so far, which two policies may share.
    raw: dict[object, Array] = field(default_factory=dict)


class Player:
    """Plays `detour`, while the models in `gone` are unavailable."""

    def __init__(
        self, stored: StoredRouter, scorer: Scorer, validator: InputValidator, detour: Detour, gone: frozenset[int]
    ) -> None:
        self._validator = validator
        self._needs_answers = stored.needs_answers(stored.pick)
        self.detour, self._gone = detour, gone
        self._stored, self._encoder, self._scorer = stored, stored.encoder, scorer
        self._policies = [policy for policy in (*detour.point.sides, detour.instead) if policy]
        self.calls = max(policy.max_calls for policy in self._policies)
        self._reads_numbers = any(policy.reads_numbers for policy in self._policies)
        self._image = self._encoder.image if any(policy.reads_images for policy in self._policies) else None
        self._reads_keys = bool(detour.point.share) or any(policy.jitter for policy in self._policies)
        looking = [policy for policy in self._policies if policy.max_calls > 1 or stored.combiner]
        # The experts whose answers may be looked at.
        self._within_reach = sorted({e for policy in looking for e in policy.calls.askable if policy.usable[e]})
        self.columns = self.columns_after(self._within_reach)
        self.label_columns = self.get_label_columns(self._within_reach)

    def get_label_columns(self, experts: Collection[int]) -> list[str]:
        """Return the columns that the label is made from once `experts` have answered, if the sweep has a combiner."""
        models = sorted({0, *experts} - self._gone) if self._stored.combiner else []
        return [column for model in models for column in self.outputs_of(model).columns]

    def columns_after(self, experts: Collection[int]) -> list[str]:
        """Those to read once `experts` have answered. An unavailable predictor has none."""
        encoder, models = self._encoder, sorted({0, *experts} - self._gone)
        columns = encoder.columns(models) if self._reads_numbers else []
        if self._needs_answers:
            columns += self.get_label_columns(experts)
        if self._image:
            columns.append(self._image.column)
        if self._reads_keys:
            columns += encoder.key_columns(0 in models and any(policy.reads_predictor for policy in self._policies))
        return list(dict.fromkeys(columns))

    def outputs_of(self, model: int) -> OutputFeatures:
        """It has no columns if nothing looks at that model's answers."""
        known = self._stored.combiner.reader.outputs if self._stored.combiner else self._encoder.outputs
        return known[model] if model < len(known) else OutputFeatures(None, None, None, [], True)

    def read(self, columns: Columns, rows: int) -> Batch:
        """Encode what the policies need of `columns`, which have `rows` rows."""
        pixels = self._image.pixels(columns[self._image.column]) if self._image else None
        if self._reads_numbers:
            numbers = self._encoder.inputs(columns, rows)
        else:
            numbers = np.zeros((rows, len(LEADING_INPUTS)), np.float32)
        keys = self._encoder.keys(columns, rows) if self._reads_keys else None
        return Batch(columns, NetworkInputs(numbers, pixels), keys)

    def play(self, columns: Columns, rows: int) -> tuple[Batch, Moves]:
        """Reads some rows and plays them. The cells of an expert that a row does not ask may hold anything."""
        try:
            moves = self.moves(batch := self.read(columns, rows))
        except BadInput:
            if self.calls == 1:
                raise
            # A cell cannot be read. Showing each row only the answers that it has asked for tells if that matters.
            asked = np.full((rows, 0), NOBODY)
            for call in range(self.calls + 1):
                moves = self.moves(batch := self.read(self._only_asked(columns, asked), rows))
                asked = moves.asked[:, : call + 1]
        self.validate_answers(batch, moves.asked)
        return batch, moves

    def moves(self, batch: Batch) -> Moves:
        """Each row's, from its start to its end."""
        point, instead = self.detour
        second = self._follow_second(batch)
        all_second = bool(second.all())
        moves = self._play(point.second if all_second else point.first, batch)

        def divert(diverted: Array, policy: Policy) -> None:
            if diverted.any():
                for ours, theirs in zip(moves, self._play(policy, batch), strict=True):
                    ours[diverted] = theirs[diverted]

        divert(second & (not all_second), point.second)
        if instead:
            divert(np.isin(moves.route, list(self._gone)), instead)
        return moves

    def next_model(self, batch: Batch, asked: list[int]) -> tuple[int, bool]:
        """For one row: the expert to ask next, or else a model in hand. Also whether the combiner gives the label."""
        point, instead = self.detour
        policy = point.second if self._follow_second(batch)[0] else point.first
        if instead and choose_next_model(policy, self._compute_scores(policy, batch), state=0) in self._gone:
            policy = instead
        model = asked[-1] if asked else 0
        state = get_transition_table(policy.calls).state_indices.get(frozenset(asked))
        if state is not None:  # Otherwise the row has made its last call.
            next_model = choose_next_model(policy, self._compute_scores(policy, batch), state)
            model = model if policy.combines and next_model == 0 else next_model
        return model, policy.combines

    def validate_answers(self, batch: Batch, asked: Array) -> None:
        """Raise `BadInput` if an expert's output cannot be used on a row that calls it. `asked` is as in `Moves`."""
        for expert in self._within_reach if self._needs_answers else ():
            outputs, asking = self.outputs_of(expert), np.flatnonzero((asked == expert).any(1))
            own = {name: batch.columns[name].take(asking) for name in outputs.columns} if len(asking) else None
            if own:
                self._validator.validate_outputs(expert, batch.columns, asking)
            # Only a router that was trained on empty cells can interpret one.
            accepts_empty = self._encoder.outputs[0].may_be_empty
            if own and not accepts_empty and (given := outputs.answers(own, self._encoder.spelling)):
                name = quoted(self._stored.models[expert])
                rule = f"is no answer, and the row asks {name}. Give one, or list it as unavailable."
                own[outputs.columns[0]].refuse(given.codes({}) < 0, rule)

    def _only_asked(self, columns: Columns, asked: Array) -> Columns:
        shown = dict(columns)
        for expert in set(self._within_reach) - self._gone:
            rows = pa.array(np.arange(len(asked)), mask=~(asked == expert).any(1))
            shown |= {
                n: replace(columns[n], values=columns[n].values.take(rows)) for n in self.outputs_of(expert).columns
            }
        return shown

    def _play(self, policy: Policy, batch: Batch) -> Moves:
        trace = trace_calls(policy, self._compute_scores(policy, batch))
        endings = trace.endings.take(trace.find_ending_indices(policy.offset))
        asked = np.full((len(endings), self.calls), NOBODY)
        asked.T[: len(trace.experts)] = np.where(trace.is_called(policy.offset), trace.experts, NOBODY)
        routes = get_transition_table(policy.calls).answering_models.take(endings)
        return Moves(routes, asked, np.full(len(endings), policy.combines))

    def _compute_scores(self, policy: Policy, batch: Batch) -> Array:
        """Return the final scores [states, actions, rows] that `policy` gives `batch`."""
        if policy.source not in batch.raw:
            batch.raw[policy.source] = self._scorer.shipped(policy, batch.inputs)
        keys = batch.keys[policy.reads_predictor] if batch.keys else None
        return compute_final_scores(policy, batch.raw[policy.source], keys)

    def _follow_second(self, batch: Batch) -> Array:
        point = self.detour.point
        if batch.keys is None:
            return np.zeros(batch.inputs.row_count, bool)
        return batch.keys[point.reads_predictor] < point.share


def labels_of(combiner: Combiner, moves: Moves, batch: Batch) -> pa.Array:
    """Rows with the same answers in hand are labelled together. No other expert's cells are read for them."""
    kinds, kind_of_row = np.unique(
        np.column_stack([moves.combined, moves.route, np.sort(moves.asked)]), axis=0, return_inverse=True
    )
    parts, order = [], []
    for number, (combined, answering, *experts) in enumerate(kinds.tolist()):
        rows, asked = np.flatnonzero(kind_of_row == number), frozenset(experts) - {NOBODY}
        wanted = {name for model in in_hand(asked) for name in combiner.reader.outputs[model].columns}
        own = {name: column.take(rows) for name, column in batch.columns.items() if name in wanted}
        order.append(rows)
        if combined:
            parts.append(combiner.labels(asked, own, batch.inputs.numbers[rows]))
        else:
            parts.append(combiner.reader.own_labels(answering, own, len(rows)))
    return pa.concat_arrays(parts).take(np.concatenate(order).argsort())
