"""Choosing actions from a policy's final scores. Routing, `Router.step` and evaluation all use this one rule.

In each state, a row has a best expert to call and a best way to stop. It calls if the policy's offset exceeds the
*threshold*, which is the score of stopping less the score of calling. So the offset decides only where a row stops,
and one trace of a row serves every offset. `trainers.transitions` defines states, actions and endings.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sweeper.routing.policy import Policy
from trainers.arrays import Array
from trainers.calls import Calls
from trainers.transitions import END, get_transition_table


class CallTrace(NamedTuple):
    """The calls that each row makes as the offset rises from minus infinity.

    Attributes:
        thresholds: [calls, rows], the offset above which the row makes each call. It never falls from call to call.
        experts: [calls, rows], the expert that each call goes to.
        endings: [calls + 1, rows], the row's ending if it makes 0 calls, 1 call, and so on.
    """

    thresholds: Array
    experts: Array
    endings: Array

    def find_ending_indices(self, offset: float) -> Array:
        """Return [rows]: the flat index into `endings` of each row's ending at `offset`."""
        row_count = self.endings.shape[1]
        return self.is_called(offset).sum(0) * row_count + np.arange(row_count)

    def is_called(self, offset: float) -> Array:
        """Return bool [calls, rows]: whether the row makes each call at `offset`."""
        return offset > self.thresholds


def trace_calls(policy: Policy, scores: Array) -> CallTrace:
    """Follow each row through the states of `policy`, given its final `scores` [states, actions, rows]."""
    calls = policy.calls
    table = get_transition_table(calls)
    action_count, row_count = scores.shape[1:]
    thresholds = np.empty((calls.most, row_count))
    experts = np.empty((calls.most, row_count), np.int16)
    endings = np.empty((calls.most + 1, row_count), np.int16)
    states = np.zeros(1, np.intp)  # All rows start in one state.
    best = _find_best_actions(policy, scores, states)
    endings[0] = best.stop_actions
    for call_index in range(calls.most):
        thresholds[call_index] = best.thresholds
        experts[call_index] = table.models.take(best.call_actions)
        last_actions = best.call_actions
        if call_index < calls.depth:
            next_states = table.next_states.take(states * action_count + best.call_actions)
            states = np.where(next_states == END, states, next_states)  # `END` here means that no call was open.
            best = _find_best_actions(policy, scores, states)
            # With a combiner, all ways to stop are alike, so the ending can name the last expert called.
            last_actions = last_actions if calls.combines else best.stop_actions
        endings[call_index + 1] = states * action_count + last_actions
        if call_index:
            np.maximum(thresholds[call_index], thresholds[call_index - 1], out=thresholds[call_index])
    return CallTrace(thresholds, experts, endings)


def choose_next_model(policy: Policy, scores: Array, state: int) -> int:
    """Return the model that `policy` calls, or stops with, for one row.

    Args:
        policy: The policy.
        scores: The row's final scores [states, actions, 1].
        state: The index of the state that the row is in.
    """
    best = _find_best_actions(policy, scores, np.array([state]))
    actions = best.call_actions if policy.offset > best.thresholds[0] else best.stop_actions
    return int(get_transition_table(policy.calls).models[actions[0]])


class _BestActions(NamedTuple):
    """[rows] each."""

    call_actions: Array
    stop_actions: Array
    thresholds: Array


def _find_best_actions(policy: Policy, scores: Array, states: Array) -> _BestActions:
    """Return each row's best actions in its state. `states` is [rows], or [1] if all rows are in the same state."""
    action_count, row_count = scores.shape[1:]
    if len(states) == 1:
        state_scores = scores[states[0]]
    else:
        first_indices = states * (action_count * row_count) + np.arange(row_count)
        state_scores = scores.take(first_indices + row_count * np.arange(action_count)[:, None])
    masked_scores = _get_action_masks(policy.calls, policy.usable).take(states, 2) + state_scores
    best_scores = masked_scores.max(1)
    # This finds the first best action, or action 0 if a score is NaN. Along a short axis, `argmax` is slower.
    priorities = np.arange(action_count, 0, -1, dtype=np.uint8)[:, None]
    best_priorities = (~(masked_scores < best_scores[:, None]) * priorities).max(1)
    call_actions, stop_actions = (action_count - best_priorities).astype(np.intp)
    call_scores, stop_scores = best_scores
    thresholds = np.subtract(stop_scores, call_scores, np.full(row_count, np.inf), where=call_scores > -np.inf)
    return _BestActions(call_actions, stop_actions, thresholds)


@lru_cache(1024)
def _get_action_masks(calls: Calls, usable: tuple[bool, ...]) -> Array:
    """Return [2, actions, states]: 0 for the open calls, and then for the open ways to stop, or else minus infinity."""
    table = get_transition_table(calls)
    is_open = table.get_open_actions(np.array(usable))
    return np.where([(is_open & table.is_call).T, (is_open & ~table.is_call).T], 0, -np.inf).copy()
