"""The fitted combiners of a sweep: one for each set of answers that a row can have in hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.combining.bayes import Confusions, Evidence, best_candidates
from sweeper.combining.opinions import Opinion, OpinionReader
from sweeper.plain import from_plain, to_plain
from sweeper.table.source import Columns
from trainers.arrays import Array
from trainers.inference import NetworkInputs, load_dense_network

BAYES = "bayes"
# Rows are combined a few at a time, so that about this many candidates are held at once.
CANDIDATES_PER_PASS = 2**17


class Rule(NamedTuple):
    """The combiner for one set of answers."""

    bayes_weights: Array
    # A dense network for each fold, or nothing where none helped. See `corrections`.
    network: Mapping[str, Array]


@dataclass(frozen=True)
class Combiner:
    """Gives the label from the router's own inputs and the answers in hand."""

    reader: OpinionReader
    confusions: Confusions
    # How many of the encoder's inputs are known before any call. The networks see those.
    known_inputs: int
    rules: Mapping[frozenset[int], Rule]
    # As in `Panel`.
    costs: Array | None

    def choose(self, asked: frozenset[int], opinions: Sequence[Opinion], inputs: Array) -> Array:
        """Each row's best candidate, as in `sweeper.combining.bayes`. `opinions` are those of `in_hand(asked)`."""
        rule, classes = self.rules[asked], len(self.reader.classes)
        compute_scores = load_dense_network(rule.network) if rule.network else None
        chosen = np.empty(len(inputs), np.int64)
        for rows in np.array_split(np.arange(len(inputs)), 1 + len(inputs) * classes // CANDIDATES_PER_PASS):
            some = [opinion.of_rows(rows) for opinion in opinions]
            evidence = self.confusions.evidence(in_hand(asked), some)
            logits = evidence.logits(rule.bayes_weights)
            if compute_scores:
                seen = network_inputs(inputs[rows, : self.known_inputs], some, classes)
                logits += corrections(compute_scores(NetworkInputs(seen)).mean(0)[0].T, evidence)
            chosen[rows] = best_candidates(logits, self.costs)
        return chosen

    def labels(self, asked: frozenset[int], columns: Columns, inputs: Array) -> pa.Array:
        """The labels of rows that asked these experts."""
        models, reader = in_hand(asked), self.reader
        chosen = self.choose(asked, reader.read(models, columns, len(inputs)), inputs)
        if reader.classes:
            return reader.class_labels(chosen)
        return pc.choose(chosen, *(reader.own_labels(model, columns, len(inputs)) for model in models))

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its part for JSON, and its arrays."""
        arrays = {
            f"{number}.{name}": array
            for number, rule in enumerate(self.rules.values())
            for name, array in {BAYES: rule.bayes_weights, **rule.network}.items()
        }
        arrays |= {} if self.costs is None else {"costs": self.costs}
        arrays["counts"] = self.confusions.counts
        asked = [sorted(experts) for experts in self.rules]
        return {"reader": to_plain(self.reader), "known_inputs": self.known_inputs, "asked": asked}, arrays

    @classmethod
    def restore(cls, described: Mapping[str, Any], arrays: Mapping[str, Array]) -> Combiner:
        """The combiner whose `stored` gave these."""
        rules = {}
        for number, asked in enumerate(described["asked"]):
            own = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{number}.")}
            rules[frozenset(asked)] = Rule(own.pop(BAYES), own)
        reader = from_plain(OpinionReader, described["reader"])
        return cls(
            reader,
            Confusions(arrays["counts"], not reader.classes),
            described["known_inputs"],
            rules,
            arrays.get("costs"),
        )


def in_hand(asked: frozenset[int]) -> list[int]:
    """The models whose answers a row has."""
    return [0, *sorted(asked)]


def network_inputs(known: Array, opinions: Sequence[Opinion], classes: int) -> Array:
    """What was `known` before any call, each answer and how sure it is, and who agrees."""
    blocks = [known]
    for opinion in opinions:
        said, sure = opinion.answer[:, None] == np.arange(classes), opinion.sureness[:, None]
        blocks += [2 * sure, opinion.answer[:, None] < 0, 2.0 * said, 2 * said * sure]
    blocks += [2.0 * (one.answer == other.answer)[:, None] - 1 for one, other in combinations(opinions, 2)]
    return np.concatenate(blocks, 1, dtype=np.float32)


def corrections(scores: Array, evidence: Evidence) -> Array:
    """What a network's `scores` [rows, outputs] add to the candidates' logits.

    The first outputs say how much more to trust each model in hand on this row. Any others are one for each class.
    """
    models = evidence.votes.shape[2]
    trusted = np.einsum("rcm,rm->rc", evidence.votes, scores[:, :models])
    return trusted + scores[:, models:] if scores.shape[1] > models else trusted
