"""The state machine of a cascade, as NumPy tables that training and inference share.

A state is the set of experts called so far, and has a router of its own. Each action stands for a model, the
predictor first. An action calls its expert if that expert has not been called yet. Otherwise it stops, and gives that
model's answer. With one call, only the empty state has a router, and the expert called gives the answer.

Where answers are combined, action 0 is the only way to stop, and the combiner gives the label.

A row's *ending* is its last state and last action, numbered state * action_count + action.
"""

from functools import cache

import numpy as np

from trainers.arrays import Array
from trainers.calls import Calls, combined_subsets

END = -1


class TransitionTable:
    """The states and actions that `calls` allows.

    Attributes:
        state_indices: The index of each set of called experts that has a router.
        models: [actions], the model that each action stands for.
        is_call: bool [states, actions], whether the action calls an expert.
        is_allowed: bool [states, actions], whether a router that may use every model can take the action.
        is_always_open: bool [states, actions], whether it can do so even if it may not use the action's model.
        next_states: [states, actions], the state that the action leads to, or `END`.
        answering_models: [endings], the model of the last action.
        outcome_columns: [endings], the column of `Outcomes` by which the answer is graded.
        is_paid: bool [endings, models], whose price a row with that ending pays.
    """

    def __init__(self, calls: Calls) -> None:
        models = [0, *calls.askable]
        moves = [(called, model) for called in calls.states for model in models]
        shape = len(calls.states), len(models)
        self.state_indices = {called: index for index, called in enumerate(calls.states)}
        self.models = np.array(models)
        self.is_call = np.reshape([model != 0 and model not in called for called, model in moves], shape)
        may_call = np.array([[len(called) < calls.max_calls] for called in calls.states])
        may_stop = (self.models == 0) | (not calls.combines)
        self.is_allowed = np.where(self.is_call, may_call, may_stop)
        # A combiner can stop without the predictor, once some expert has answered.
        self.is_always_open = ~self.is_call & calls.combines
        self.is_always_open[0] = False
        next_states = [self.state_indices.get(called | {model}, END) for called, model in moves]
        self.next_states = np.where(self.is_call, np.reshape(next_states, shape), END)
        self.answering_models = np.tile(self.models, len(calls.states))
        self.outcome_columns = self.answering_models
        if calls.combines:
            subsets = combined_subsets(calls.experts, calls.shortlist, calls.most)
            subset_indices = [subsets.index(called | {model} - {0}) for called, model in moves]
            self.outcome_columns = calls.experts + 1 + np.array(subset_indices)
        always_paid = {0} if calls.reads_predictor else set()
        paid_models = [called | always_paid | {model} for called, model in moves]
        self.is_paid = np.array([[model in paid for model in range(calls.experts + 1)] for paid in paid_models])

    def get_open_actions(self, usable: Array) -> Array:
        """Return bool [states, actions]: what a router can do if it may use the models in `usable`, bool [models]."""
        return self.is_allowed & (usable[self.models] | self.is_always_open)


@cache
def get_transition_table(calls: Calls) -> TransitionTable:
    """Return the table for `calls`. It is shared, so do not write to its arrays."""
    return TransitionTable(calls)
