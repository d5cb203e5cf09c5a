"""Sending rows to models."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from sweeper.errors import BadInput, hint, listed, quoted
from sweeper.routing.estimates import estimate_prices, estimates, mean_estimates
from sweeper.routing.input_validation import InputValidator, ValidatedSource
from sweeper.routing.outage import Detour, find_detour
from sweeper.routing.player import NOBODY, Batch, Moves, Player, labels_of
from sweeper.routing.policy import TrialRouter
from sweeper.routing.scoring import Scorer
from sweeper.routing.stored import StoredRouter
from sweeper.table.marks import refuse_thousands_points
from sweeper.table.source import Source, in_memory
from sweeper.threads import in_order
from trainers.arrays import Array

# `with_budget` keeps the routers of so many budgets.
KEPT_BUDGETS = 64


@dataclass(frozen=True)
class Step:
    """Either `ask` names the expert to ask next, or `answer` names the model whose answer to give.

    Where answers are combined, give `label` instead. `answer` is then the last model asked.
    """

    ask: str | None = None
    answer: str | None = None
    label: Any = None


class Router:
    """Decides which model should answer each row. `sweeper.load_router` makes one.

    It can be pickled, and shared between threads.

    Attributes:
        models: The models' names, the predictor first.
        columns: The columns that `route` and `replay` read.
        cost: The mean price per row that it is expected to pay on new rows.
        accuracy: The share of right answers that it is expected to give on new rows. None where only a loss is known.
        error_cost: The mean cost of errors that it is expected to incur per row. None where all errors cost the same.
        keeps_goal: Whether it keeps its goal with the goal's confidence. If not, it comes as close as it can.
        family: The family that it comes from.
        trial: The number of the trial that trained it, or None.
        max_calls: The most experts that one row may ask.
        combines: Whether it needs answers and comes from a sweep that combines. `replay` and `step` then give a label.
        needs_answers: Whether it must see what the experts say, so that `route` cannot serve.
    """

    def __init__(self, stored: StoredRouter) -> None:
        pick, yardstick = stored.pick, stored.yardstick
        self._stored, self._scorer = stored, Scorer(stored.networks)
        self._validator = InputValidator(stored)
        usual = Player(stored, self._scorer, self._validator, Detour(pick), frozenset())
        self._players = {(frozenset[int](), False): usual}
        experts = enumerate(stored.models[1:], start=1)
        self._expert_by_column = {column: name for at, name in experts for column in usual.outputs_of(at).columns}
        self._for_budget = lru_cache(KEPT_BUDGETS)(lambda budget: Router(stored.with_goal(budget=budget)))
        self.models, self.columns = list(stored.models), list(usual.columns)
        self._pick_columns = self.columns
        if retired := self._numbers(()):
            usual = self._player(retired)
            pick = usual.detour.point
            unread = {column for model in retired for column in usual.outputs_of(model).columns}
            self.columns = [column for column in dict.fromkeys(self.columns + usual.columns) if column not in unread]
        self.cost = pick.expected.cost
        self.accuracy = min(1.0, pick.expected.accuracy) if yardstick.has_accuracy else None
        self.error_cost = pick.expected.loss if yardstick.has_error_cost else None
        self.keeps_goal = self.keeps_goal_without(()) if retired else stored.keeps_goal
        self.family = stored.family_of(pick)
        self.trial = pick.main.trial if isinstance(pick.main, TrialRouter) else None
        self.max_calls = usual.calls
        self.needs_answers = stored.needs_answers(stored.pick)
        self.combines = stored.combiner is not None and self.needs_answers

    def __repr__(self) -> str:
        figures = {"cost": self.cost, "accuracy": self.accuracy, "error_cost": self.error_cost}
        shown = ", ".join(f"{name}={value:.4g}" for name, value in figures.items() if value is not None)
        return f"Router(family={self.family!r}, {shown})"

    def __reduce__(self) -> tuple[type, tuple[StoredRouter]]:
        return Router, (self._stored,)

    def route(
        self, table: Any, unavailable: Collection[str] = (), capacity: Mapping[str, int] | None = None
    ) -> list[str]:
        """Returns the name of the model that should answer each row.

        Args:
            table: A data frame, a pyarrow table, a map of columns or a list of records that holds `columns`.
            unavailable: The names of models that must get no row.
            capacity: The most rows of this table that each named model may get.
        """
        if self.needs_answers:
            kind = "combines answers" if self.combines else f"is a chain of up to {self.max_calls} calls"
            raise BadInput(
                f"This router {kind}, so the result depends on what the experts say. "
                "Use replay(table) on a table that holds their answers, or step(row, answers) to ask them live."
            )
        gone = self._numbers(unavailable)
        played = self._played(table, self._select_player(table, gone), gone, capacity, with_labels=False)
        return [self.models[model] for _, moves in played for model in moves.route.tolist()]

    def replay(
        self, table: Any, unavailable: Collection[str] = (), capacity: Mapping[str, int] | None = None
    ) -> pa.Table:
        """Plays the router on logged answers.

        Args:
            table: As for `route`. If the router `needs_answers`, it holds the experts' too.
            unavailable: The names of models that must get no row.
            capacity: As for `route`. A chain takes none.

        Returns:
            A table in which `route` is whose answer to give, and `asked` lists the experts asked, in order. Where
            answers are combined, `label` is what to give, and `route` is the last model asked. A plain router from a
            sweep that combines gives `label` only if `table` holds the models' answers.
        """
        gone = self._numbers(unavailable)
        player = self._select_player(table, gone)
        with_labels = self.combines or (bool(player.label_columns) and _has_columns(table, player.label_columns))
        combiner = self._stored.combiner if with_labels else None
        names = pa.array(self.models, pa.string())
        fields = {"route": pa.string(), "asked": pa.list_(pa.string())}
        schema, parts = pa.schema(fields | ({"label": combiner.reader.label_type} if combiner else {})), []
        for batch, moves in self._played(table, player, gone, capacity, with_labels):
            asks = moves.asked != NOBODY
            ends = np.concatenate([[0], asks.sum(1).cumsum()]).astype(np.int32)
            columns = [names.take(moves.route), pa.ListArray.from_arrays(ends, names.take(moves.asked[asks]))]
            parts.append(
                pa.record_batch(columns + ([labels_of(combiner, moves, batch)] if combiner else []), schema=schema)
            )
        return pa.Table.from_batches(parts, schema)

    def step(
        self, row: Mapping[str, Any], answers: Mapping[str, Any] | None = None, unavailable: Collection[str] = ()
    ) -> Step:
        """Returns the next move for one live row.

        Args:
            row: A map from the features and the predictor's columns to their values.
            answers: A map from each expert asked so far to its prediction or scores, or to a map with those and its
                `confidence`.
            unavailable: The names of models that must not be asked.
        """
        if not hasattr(row, "items") or not isinstance(answers, Mapping | None):
            raise BadInput("step takes a row that maps columns to values, and answers that map experts to theirs.")
        given = {self._number(name, "answers"): answer for name, answer in (answers or {}).items()}
        asked, combiner = list(given), self._stored.combiner
        cells = {name: [value] for name, value in row.items()} or {"(none given)": [None]}
        player = self._select_player(cells, self._numbers(unavailable) - set(asked))
        most = max(self.max_calls, player.calls)
        if 0 in asked or len(asked) > most:
            raise BadInput(f"answers: give at most {most} experts' answers. The predictor's belongs in row.")
        if asked and most == 1 and not combiner:
            return Step(answer=self.models[asked[0]])
        for expert, answer in given.items():
            cells |= self._answer_cells(player, expert, answer)
        is_final = bool(asked) and not self.needs_answers
        required_columns = [] if is_final else player.columns_after(asked)
        source = in_memory(cells, required_columns + player.get_label_columns(asked))
        wanted = list(dict.fromkeys([*required_columns, *filter(source.has, player.get_label_columns(asked))]))
        columns = next(ValidatedSource(source, self._validator).batches(wanted))[1]
        if is_final and combiner:
            return Step(answer=self.models[asked[0]], label=combiner.reader.own_labels(asked[0], columns, 1)[0].as_py())
        batch = player.read(columns, 1)
        player.validate_answers(batch, np.array([asked]))
        model, combined = player.next_model(batch, asked)
        if model and model not in asked:
            return Step(ask=self.models[model])
        if not combiner:
            return Step(answer=self.models[model])
        used = asked if frozenset(asked) in combiner.rules else [model]
        moves = Moves(np.array([model]), np.array([[*used, NOBODY]]), np.array([combined]))
        return Step(answer=self.models[model], label=labels_of(combiner, moves, batch)[0].as_py())

    def scores(self, table: Any) -> pa.Table:
        """Returns a column for each model: its estimated chance of being right on each row, or its expected loss.

        It is the loss where the sweep had `data.error_costs` or `loss` columns.

        Args:
            table: Of any type that `route` takes. It holds all the features and the predictor's columns.
        """
        columns = self._stored.encoder.columns([0])
        merits = estimates(self._stored, self._scorer, self._source(table, columns), columns, combines=False).merits
        return self._by_model(1 - merits if self._stored.yardstick.has_error_cost else merits)

    def prices(self, table: Any) -> pa.Table:
        """Returns a column for each model: its estimated price on each row.

        Args:
            table: As for `scores`.
        """
        columns = self._stored.encoder.columns([0])
        return self._by_model(estimate_prices(self._stored, self._scorer, self._source(table, columns), columns))

    def with_budget(self, budget: float | None) -> Router:
        """Returns the router for another budget. It is quick enough to call for each request.

        Args:
            budget: The mean cost per row to stay within. None gives this router.
        """
        return self if budget is None else self._for_budget(budget)

    def keeps_goal_without(self, unavailable: Collection[str]) -> bool:
        """Returns whether it is still expected to keep its goal, and each expert's `max_share`.

        Args:
            unavailable: The names of models that must get no row.
        """
        stored, gone = self._stored, self._numbers(unavailable)
        is_kept = stored.offer.keeps(self._player(gone).detour.point, stored.goal)
        return is_kept and stored.room_without(gone) >= 1 and not stored.is_goal_refuted

    def _by_model(self, values: Array) -> pa.Table:
        return pa.table(dict(zip(self.models, values.T, strict=True)))

    def _played(
        self, table: Any, player: Player, gone: frozenset[int], capacity: Mapping[str, int] | None, with_labels: bool
    ) -> Iterator[tuple[Batch, Moves]]:
        if capacity is not None:
            yield from self._played_within(table, player, gone, capacity, with_labels)
            return
        wanted = list(dict.fromkeys(player.columns + player.label_columns)) if with_labels else player.columns
        batches = self._source(table, wanted).batches(wanted)
        sized = ((columns, rows.stop - rows.start) for rows, columns in batches if rows.stop > rows.start)
        yield from in_order(lambda batch: player.play(*batch), sized)

    def _played_within(
        self, table: Any, player: Player, gone: frozenset[int], capacity: Mapping[str, int], with_labels: bool
    ) -> Iterator[tuple[Batch, Moves]]:
        from sweeper.routing.capacity import moves_within  # SciPy's solvers are slow to import.

        stored = self._stored
        features = stored.encoder.columns({0} - gone)
        answers = [c for model in set(range(len(self.models))) - gone for c in player.outputs_of(model).columns]
        wanted = list(dict.fromkeys(player.columns + features + answers if self.combines else player.columns))
        source = self._source(table, wanted + features, answers if with_labels else ())
        wanted = list(dict.fromkeys([*wanted, *filter(source.has, answers if with_labels else ())]))
        caps = self._caps(capacity, gone, source.rows, player.calls)
        if not source.rows:
            return
        batches = [player.read(columns, rows.stop - rows.start) for rows, columns in source.batches(wanted)]
        if all(map(source.has, features)):
            combines = any(side.combines for side in player.detour.point.sides)
            expected = estimates(stored, self._scorer, source, features, combines)
        else:
            expected = mean_estimates(stored, source.rows)
        yield from zip(batches, moves_within(stored, player, batches, expected, caps), strict=True)

    def _caps(self, capacity: Mapping[str, int], gone: frozenset[int], rows: int, calls: int) -> Array:
        if calls > 1:
            raise BadInput(
                "capacity: cannot be kept for a chain, whose later calls depend on the answers. Use max_calls: 1."
            )
        caps = np.full(len(self.models), np.inf)
        for name, count in capacity.items() if isinstance(capacity, Mapping) else [(capacity, None)]:
            if not isinstance(count, Integral) or isinstance(count, bool) or count < 0:
                raise BadInput(f'capacity: {quoted(name)} needs a whole number of rows from 0 up, as in {{"ana": 40}}.')
            caps[self._number(name, "capacity")] = count
        caps[list(gone)] = 0
        if caps.sum() < rows:
            raise BadInput(
                f"capacity: leaves room for {caps.sum():,.0f} of the {rows:,} rows. Allow more, or send fewer."
            )
        return caps

    def _source(self, table: Any, wanted: list[str], optional_columns: Collection[str] = ()) -> Source:
        source = table if isinstance(table, Source) else in_memory(table, [*wanted, *optional_columns])
        if source is table and self._stored.encoder.spelling.normalised:  # A router of format 1 reads as it always did.
            refuse_thousands_points(source, [column for column in wanted if source.has(column)])
        for column, expert in self._expert_by_column.items():
            if column in wanted and not source.has(column):
                raise BadInput(
                    f"no column {quoted(column)} in {source.name}. This router needs it, to see what {quoted(expert)} "
                    "answered. To ask the experts live, use step(row, answers)."
                )
        self._validator.validate_features(source, [column for column in wanted if source.has(column)])
        return ValidatedSource(source, self._validator)

    def _select_player(self, table: Any, gone: frozenset[int]) -> Player:
        """Return the player for an outage of the models in `gone`, given the columns that `table` holds."""
        if not gone or self._stored.goal.budget is None:
            return self._player(gone)
        input_columns = self._stored.encoder.columns({0} - gone)
        is_extended = not set(input_columns) <= set(self.columns) and _has_columns(table, input_columns)
        return self._player(gone, is_extended)

    def _player(self, gone: frozenset[int], has_all_inputs: bool = False) -> Player:
        if (gone, has_all_inputs) not in self._players:
            if len(gone) == len(self.models):
                raise BadInput("unavailable: lists every model, which leaves none to answer.")
            detour = find_detour(self._stored, gone, self._pick_columns, has_all_inputs)
            self._players[gone, has_all_inputs] = Player(self._stored, self._scorer, self._validator, detour, gone)
        return self._players[gone, has_all_inputs]

    def _answer_cells(self, player: Player, expert: int, answer: Any) -> dict[str, list[Any]]:
        outputs = player.outputs_of(expert)
        named = {key: column for key in ("prediction", "scores", "confidence") if (column := getattr(outputs, key))}
        given = answer if isinstance(answer, Mapping) else dict.fromkeys(list(named)[:1], answer)
        found = {
            column: given[key if key in given else column]
            for key, column in named.items()
            if {key, column} & set(given)
        }
        if not self.needs_answers:  # Only the label is made from it, which needs no confidence.
            found = dict.fromkeys(named.values()) | found
        if len(found) < len(named):
            raise BadInput(f"answers: {quoted(self.models[expert])} must be a map with {listed(named)}.")
        return {column: [value] for column, value in found.items()}

    def _numbers(self, unavailable: Collection[str] | None) -> frozenset[int]:
        names = [unavailable] if isinstance(unavailable, str) else () if unavailable is None else unavailable
        return frozenset(self._number(name, "unavailable") for name in (*names, *self._stored.unavailable))

    def _number(self, name: str, place: str) -> int:
        if name not in self.models:
            raise BadInput(f"{place}: no model {quoted(name)}. {hint(name, self.models)}")
        return self.models.index(name)


def _has_columns(table: Any, column_names: list[str]) -> bool:
    source = table if isinstance(table, Source) else in_memory(table, column_names)
    return all(map(source.has, column_names))
