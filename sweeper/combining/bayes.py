"""Bayes' rule over the answers in hand, with a few weights that allow for confidence and for shared mistakes.

Each *candidate* label gets some evidence from each model, and its logit is a weighted sum of that evidence. The
candidates are the classes, or where answers are free text, the answers in hand. The weights start where the sum is
Bayes' rule for models that err independently, and a penalty holds them near there while the rows are few.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweeper.combining.opinions import Opinion
from trainers.arrays import Array

if TYPE_CHECKING:
    from sweeper.combining.panel import Panel

# A confusion matrix leans on this many imagined rows per class, on which the model's mistakes are spread evenly.
IMAGINED_ROWS = 8.0
# Free text is taken to have so many ways of being wrong.
WRONG_ANSWERS = 5
PENALTY = 4.0
NEWTON_STEPS, ENOUGH = 12, 1e-2
# The logit of a candidate that is no answer, or that repeats another.
RULED_OUT = -1e4


class Evidence(NamedTuple):
    values: Array  # float32 [rows, candidates, weights]
    ruled_out: Array  # bool [rows, candidates]
    votes: Array  # bool [rows, candidates, models in hand]
    bayes_weights: Array

    def logits(self, weights: Array) -> Array:
        return np.where(self.ruled_out, RULED_OUT, self.values @ weights)


class Confusions(NamedTuple):
    """How often each model gives each answer to each class, with the imagined rows.

    `counts` is [models, classes + 1, classes], and its last answer is none. For free text it is [models, 2, 1], and
    counts the right answers and the wrong ones.
    """

    counts: Array
    of_free_text: bool

    @classmethod
    def of(cls, panel: Panel) -> Confusions:
        yardstick, (rows, _) = panel.yardstick, panel.outcomes.loss.shape
        grades = panel.outcomes.right if yardstick.has_accuracy else 1 - panel.outcomes.loss / yardstick.unit
        right = (grades.clip(0, 1).sum(0, dtype=np.float64) + 1) / (rows + 2)
        if panel.labels is None:
            return cls(np.stack([right, 1 - right], 1)[..., None], of_free_text=True)
        classes = len(panel.reader.classes)
        counts = np.zeros((len(right), classes + 1, classes))
        for model, opinion in enumerate(panel.opinions):
            np.add.at(counts[model], (opinion.answer, panel.labels), 1)
            silent = (counts[model, -1].sum() + 1) / (rows + 2)
            wrong = max(1e-3, 1 - right[model] - silent) / max(1, classes - 1)
            counts[model, :-1] += IMAGINED_ROWS * np.where(np.eye(classes), right[model], wrong)
            counts[model, -1] += IMAGINED_ROWS * silent
        return cls(counts, of_free_text=False)

    def evidence(self, models: Sequence[int], opinions: Sequence[Opinion], counted: Array | None = None) -> Evidence:
        """`counted` gives the labels of rows that are among the counts. Each is then judged without itself."""
        answers, classes = np.stack([opinion.answer for opinion in opinions], 1), self.counts.shape[2]
        free = self.of_free_text
        candidates = answers if free else np.broadcast_to(np.arange(classes), (len(answers), classes))
        votes = (candidates[:, :, None] == answers[:, None]) & (answers[:, None] >= 0)
        ruled_out = (candidates < 0) | (np.tril(votes, -1).any(2) if free else False)
        # A model's scores already hold the classes' frequencies.
        has_scores = any(opinion.log_chances is not None for opinion in opinions)
        terms = [(np.log(self.counts[0].sum(0)), float(not has_scores))]
        for place, (model, opinion) in enumerate(zip(models, opinions, strict=True)):
            vote, sure, counts = votes[..., place], opinion.sureness[:, None], self.counts[model]
            likelihood = (
                vote * np.log(WRONG_ANSWERS * counts[0] / counts[1])
                if free
                else _log_likelihood(counts, opinion.answer, counted)
            )
            terms += [(likelihood, float(opinion.log_chances is None)), (likelihood * sure, 0)]
            terms += [(vote, 0), (vote * sure, 0), (vote * sure**3, 0)]
            terms += [] if opinion.log_chances is None else [(opinion.log_chances, 1)]
        values = np.empty((*candidates.shape, len(terms)), np.float32)
        for place, (term, _) in enumerate(terms):
            values[..., place] = term
        return Evidence(values, ruled_out, votes, np.array([start for _, start in terms], np.float64))


def truth_shares(panel: Panel, models: Sequence[int], evidence: Evidence) -> Array:
    """[rows, candidates]: what the chances should have been. A row on which no candidate is right has only zeros."""
    if panel.labels is not None:
        return (panel.labels[:, None] == np.arange(len(panel.reader.classes))).astype(np.float32)
    loss = panel.outcomes.loss[:, list(models)]
    if panel.yardstick.has_error_cost:  # Weighed by what each saves, the likeliest is the one of least expected loss.
        return (loss.max(1, keepdims=True) - loss) * ~evidence.ruled_out / panel.yardstick.unit
    right = (1 - loss).clip(0) * ~evidence.ruled_out
    return right / right.sum(1, keepdims=True).clip(1)


def best_candidates(logits: Array, costs: Array | None, among: Array | None = None) -> Array:
    """The likeliest for each row, or with `costs` [labels, answers], the one of least expected cost."""
    merits = logits
    if costs is not None:
        from scipy.special import softmax  # SciPy is slow to import.

        merits = -softmax(logits, 1) @ costs
    return (merits if among is None else np.where(among, merits, -np.inf)).argmax(1)


def fit_weights(evidence: Evidence, truth: Array) -> Array:
    """Multinomial logistic regression by Newton's method, with a penalty on leaving Bayes' rule."""
    from scipy.special import softmax

    values, weights, counts = evidence.values, evidence.bayes_weights, truth.sum(1, keepdims=True)
    flat = values.reshape(-1, len(weights))

    def tried(weights: Array) -> tuple[float, Array]:
        chances = softmax(evidence.logits(weights.astype(np.float32)), 1)
        moved = weights - evidence.bayes_weights
        return PENALTY * moved @ moved / 2 - float((truth * np.log(chances + 1e-30)).sum(dtype=np.float64)), chances

    loss, chances = tried(weights)
    for _ in range(NEWTON_STEPS):
        weighed = (chances * counts).astype(np.float32)
        slope = (weighed - truth).ravel() @ flat + PENALTY * (weights - evidence.bayes_weights)
        centred = (values - chances[:, None].astype(np.float32) @ values).reshape(flat.shape)
        curvature = (centred * weighed.reshape(-1, 1)).T @ centred + PENALTY * np.eye(len(weights))
        step = np.linalg.solve(curvature, slope)
        while (found := tried(weights - step))[0] > loss and slope @ step > ENOUGH:
            step /= 2
        weights, (loss, chances) = weights - step, found
        if slope @ step < 100 * ENOUGH:
            break
    return weights


def _log_likelihood(counts: Array, answer: Array, counted: Array | None) -> Array:
    """[rows, classes]: how much more likely the answer is under each class than on average."""
    totals = counts.sum(0)
    table = np.log(counts / totals) - np.log(counts.sum(1, keepdims=True) / totals.sum())
    likelihood = table[answer]
    if counted is not None:
        own = counts[answer, counted]
        likelihood[np.arange(len(answer)), counted] += np.log((1 - 1 / own) / (1 - 1 / totals[counted]))
    return likelihood
