"""A policy's scores on some rows. Evaluation and routing share this code, so that they agree on every row."""

from collections.abc import Mapping

import numpy as np

from sweeper.routing import workloads
from sweeper.routing.policy import Policy
from trainers.arrays import Array
from trainers.inference import NetworkInputs, ScoreFunction

# This bounds the memory that the scores of all folds take.
ROWS_PER_PASS = 2048


class Scorer:
    """Loads each of `networks` once, when a policy first needs it."""

    def __init__(self, networks: Mapping[str, Mapping[str, Array]]) -> None:
        self._networks = networks
        self._score_functions: dict[object, ScoreFunction] = {}

    def by_fold(self, policy: Policy, inputs: NetworkInputs) -> Array:
        """Return the raw scores [folds, states, actions, rows] that `policy` gives `inputs`."""
        if policy.source not in self._score_functions:
            weights = self._networks[policy.network] if policy.network else {}
            self._score_functions[policy.source] = policy.scorer(weights)
        return self._score_functions[policy.source](inputs)

    def shipped(self, policy: Policy, inputs: NetworkInputs) -> Array:
        """Return the raw scores [states, actions, rows] of the exported router: the mean of `by_fold`."""
        if inputs.row_count <= ROWS_PER_PASS:
            return self.by_fold(policy, inputs).mean(0)
        passes = (slice(start, start + ROWS_PER_PASS) for start in range(0, inputs.row_count, ROWS_PER_PASS))
        return np.concatenate([self.shipped(policy, inputs.select_rows(rows)) for rows in passes], -1)


def compute_final_scores(policy: Policy, raw_scores: Array, keys: Array | None) -> Array:
    """Return the scores [states, actions, rows] by which `policy` chooses, without its offset.

    Args:
        policy: The policy.
        raw_scores: As `Scorer.shipped` returns them.
        keys: The rows' keys, which a policy with a jitter needs.
    """
    scores = policy.adjusted(raw_scores)
    if policy.jitter and keys is not None:
        scores = scores + policy.jitter * workloads.jitter(keys, len(policy.usable)).T
    return scores - np.array(policy.surcharges)[:, None] if policy.surcharges else scores
