"""Fitting a sweep's combiners, once and out of fold. Their errors are what its routers then learn against."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from sweeper.combining import bayes
from sweeper.combining.bayes import Confusions, Evidence
from sweeper.combining.combiner import Combiner, Rule, corrections, in_hand, network_inputs
from sweeper.combining.panel import Panel
from sweeper.dataset.encoded import Dataset
from sweeper.sampling import evenly
from sweeper.search.space import SearchSpace
from sweeper.splits import TRAIN, inner_folds
from trainers.arrays import Array
from trainers.calls import combined_subsets
from trainers.data import RouterData, Splits
from trainers.dense import forward
from trainers.device import one_thread
from trainers.estimator import fit_estimator
from trainers.tensors import ROWS_PER_PASS, DeviceData, rows_of

# Combiners are fitted on at most so many rows, and so many rows times classes.
MOST_ROWS, MOST_CANDIDATES = 50_000, 1_000_000
# The few weights of Bayes' rule need fewer.
CANDIDATES_FOR_WEIGHTS = 50_000
WEIGHT_DECAYS = (10.0, 3.0, 0.7)
# A network is kept if it lowers the log loss on validation by this many nats in all.
NETWORK_GAIN = 3.0
# In what routers learn from, the share of the loss that a combiner expects. The rest is the loss that it really had.
EXPECTED_SHARE = 0.5


@one_thread()
def with_combiner(dataset: Dataset, space: SearchSpace) -> Dataset:
    """`dataset` with its combiner, whose outcomes for each set of answers follow the models' own."""
    data, panel, spec = dataset.data, dataset.panel, space.spec
    if panel is None:
        return dataset
    classes, known_inputs = len(panel.reader.classes), data.needs.count(frozenset())
    rows = evenly(data.splits.train, min(MOST_ROWS, MOST_CANDIDATES // max(1, classes)))
    rows = rows if panel.labels is None else rows[panel.labels[rows] >= 0]
    fitting = _Fitting(
        panel.of_rows(rows),
        inner_folds(data.splits, rows, dataset.units),
        replace(data, inputs=data.inputs[rows, :known_inputs]),
    )
    every = combined_subsets(len(spec.experts), space.shortlist, max(spec.space.max_calls))
    fitted = {asked: fitting.fit(asked, spec.search.seed) for asked in every}
    combiner = Combiner(
        panel.reader, fitting.confusions, known_inputs, {asked: f.rule for asked, f in fitted.items()}, panel.costs
    )

    others = np.setdiff1d(np.arange(len(data.inputs)), rows)
    unseen, inputs = panel.of_rows(others), data.inputs[others, :known_inputs]
    chosen = np.empty((len(data.inputs), len(every)), np.int64)
    for column, asked in enumerate(every):
        chosen[rows, column] = fitted[asked].out_of_fold
        chosen[others, column] = combiner.choose(asked, [unseen.opinions[model] for model in in_hand(asked)], inputs)
    losses, rights = zip(*map(panel.result_of, chosen.T, map(in_hand, every), strict=True), strict=True)
    own = data.outcomes
    loss, right = (
        np.column_stack(columns).astype(np.float32) for columns in ([own.loss, *losses], [own.right, *rights])
    )
    breakdown = dataset.breakdown.with_answers(chosen, panel.reader.classes)
    smoothed = None
    # Among answers in hand, the chances leave out that none may be right. And they leave out what an image shows.
    if panel.labels is not None and data.images is None:
        smoothed, expected = loss.copy(), np.column_stack([fitted[asked].expected_loss for asked in every])
        smoothed[rows, data.models :] += EXPECTED_SHARE * (expected - loss[rows, data.models :])
    data = replace(data, outcomes=replace(own, loss=loss, right=right), smoothed_loss=smoothed)
    return replace(dataset, data=data, breakdown=breakdown, panel=None, combiner=combiner)


class _Fitted(NamedTuple):
    rule: Rule
    # Each row's candidate, as chosen without its fold, and the loss that was expected of it.
    out_of_fold: Array
    expected_loss: Array

    @classmethod
    def of(cls, rule: Rule, logits: Array, costs: Array | None) -> _Fitted:
        chances = softmax(logits, 1)
        expected = 1 - chances if costs is None else chances @ costs
        return cls(rule, bayes.best_candidates(logits, costs), expected.min(1))


class _Fitting:
    """What all the combiners of a sweep are fitted on. Of `data`, only the inputs count."""

    def __init__(self, panel: Panel, folds: Array, data: RouterData) -> None:
        self._panel, self._data = panel, data
        self._splits = Splits.of(np.full(len(folds), TRAIN), folds)
        self.confusions = Confusions.of(panel)
        self._by_fold = [Confusions.of(panel.of_rows(fold.train)) for fold in self._splits.folds]

    def fit(self, asked: frozenset[int], seed: int) -> _Fitted:
        models, panel = in_hand(asked), self._panel
        opinions = [panel.opinions[model] for model in models]
        evidence = self.confusions.evidence(models, opinions)
        logits = np.empty(evidence.ruled_out.shape, np.float32)
        for fold, confusions in zip(self._splits.folds, self._by_fold, strict=True):
            held_out = confusions.evidence(models, [opinion.of_rows(fold.held_out) for opinion in opinions])
            logits[fold.held_out] = held_out.logits(self._weights(models, confusions, fold.train))
        rule = Rule(self._weights(models, self.confusions, self._splits.train), {})
        if logits.size == len(logits):  # One candidate leaves no choice.
            return _Fitted.of(rule, logits, panel.costs)

        inputs = network_inputs(self._data.inputs, opinions, len(panel.reader.classes))
        data = DeviceData(RouterData(inputs, (frozenset(),) * inputs.shape[1], None, self._data.outcomes, self._splits))
        objective = _Correction.of(
            logits, evidence, bayes.truth_shares(panel, models, evidence), panel.labels is not None
        )
        network, loss = fit_estimator(data, objective, seed, WEIGHT_DECAYS)
        if (objective.loss_without() - loss) * len(logits) > NETWORK_GAIN:
            rule = rule._replace(network={name: value.numpy() for name, value in network.items()})
            scores = np.empty((len(logits), objective.outputs), np.float32)
            for rows, own in data.scored("validation", lambda seen: forward(network, seen.numbers)[0], ROWS_PER_PASS):
                scores[rows] = own[0, 0].T.numpy()
            logits += corrections(scores, evidence)
        return _Fitted.of(rule, logits, panel.costs)

    def _weights(self, models: list[int], confusions: Confusions, rows: Array) -> Array:
        some = self._panel.of_rows(evenly(rows, CANDIDATES_FOR_WEIGHTS // max(len(models), confusions.counts.shape[2])))
        evidence = confusions.evidence(models, [some.opinions[model] for model in models], some.labels)
        return bayes.fit_weights(evidence, bayes.truth_shares(some, models, evidence))


@dataclass(frozen=True)
class _Correction:
    """The log loss once a network has corrected the logits of Bayes' rule, as in `combiner.corrections`."""

    logits: Tensor  # [rows, candidates]
    votes: Tensor  # [rows, candidates, models in hand]
    truth: Tensor  # [rows, candidates]
    outputs: int

    @classmethod
    def of(cls, logits: Array, evidence: Evidence, truth: Array, has_classes: bool) -> _Correction:
        _, candidates, models = evidence.votes.shape
        start, votes, wanted = (torch.tensor(array).float() for array in (logits, evidence.votes, truth))
        return cls(start, votes, wanted, models + candidates * has_classes)

    def start(self, rows: Tensor) -> Tensor:
        return self.logits.new_zeros(self.outputs)

    def loss_without(self) -> float:
        return float(-(self.truth * self.logits.log_softmax(1)).sum(1).mean())

    def loss(self, scores: Tensor, rows: Tensor) -> Tensor:
        logits, _, truth = self._corrected(scores, rows)
        return -(truth * logits.log_softmax(2)).sum(2)

    def gradient(self, scores: Tensor, rows: Tensor) -> Tensor:
        logits, votes, truth = self._corrected(scores, rows)
        by_candidate = logits.softmax(2) * truth.sum(2, keepdim=True) - truth
        by_model = (by_candidate.unsqueeze(2) * votes).sum(3)
        return torch.cat([by_model, by_candidate], 2) if self.outputs > by_model.shape[2] else by_model

    def _corrected(self, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits [folds, members, candidates, rows], with the votes and the truth laid out to match."""
        logits, truth = (rows_of(values, rows).mT.contiguous()[:, None] for values in (self.logits, self.truth))
        votes = rows_of(self.votes, rows).permute(0, 3, 2, 1).contiguous()[:, None]
        models = votes.shape[2]
        logits = logits + (scores[:, :, :models, None] * votes).sum(2)
        return (logits + scores[:, :, models:] if self.outputs > models else logits), votes, truth
