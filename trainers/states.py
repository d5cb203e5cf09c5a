"""The state machine of `trainers.transitions` as tensors, for training many routers at once.

Scores are shaped [routers, states, actions, rows].
"""

import torch
from torch import Tensor

from trainers.calls import Calls
from trainers.transitions import END, get_transition_table

# The fixed score of an action that a router may not take: its probability is nil, yet no denormal.
CLOSED = -60.0


class States:
    """The states and actions that `calls` allows, as tables that work on many rows at once."""

    def __init__(self, calls: Calls, device: torch.device | str = "cpu") -> None:
        self.calls, self.asked, self.depth = calls, calls.states, calls.depth
        table = get_transition_table(calls)
        self.actions = len(table.models)
        self.models = torch.tensor(table.models, device=device)
        self.asks = torch.tensor(table.is_call, device=device)
        self.allowed = torch.tensor(table.is_allowed, device=device)
        self.next = torch.tensor(table.next_states, device=device)
        self.answering = torch.tensor(table.answering_models, device=device)
        self.column = torch.tensor(table.outcome_columns, device=device)
        self.paid = torch.tensor(table.is_paid, dtype=torch.float64, device=device)
        self._is_always_open = torch.tensor(table.is_always_open, device=device)
        self._charged = (self.asks | (self.models == 0)).unsqueeze(-1)
        self._leads_on = (self.next != END).unsqueeze(-1)
        self._actions_after = torch.arange(self.actions, device=device).flip(0).unsqueeze(-1)

    def __len__(self) -> int:
        return len(self.asked)

    def open_to(self, usable: Tensor) -> Tensor:
        """[routers, states, actions, 1]: the actions of routers that may use `usable` [routers, models]."""
        return (self.allowed & (usable[:, None, self.models] | self._is_always_open)).unsqueeze(-1)

    def best(self, scores: Tensor, open_actions: Tensor) -> Tensor:
        """[routers, states, rows]: the first of the best actions, given what `open_to` returns.

        It finds them by arithmetic, since `argmax` takes four times as long on a CPU. For a router that has diverged,
        whose scores are not finite, the action may be a closed one.
        """
        merits = scores.detach() + open_actions.to(scores.dtype).log()  # Minus infinity where closed.
        is_best = torch.eq(merits, merits.amax(-2, keepdim=True), out=merits)
        return self.actions - 1 - is_best.mul_(self._actions_after.to(scores.dtype)).amax(-2).long()

    def path(self, choices: Tensor) -> list[Tensor]:
        """Each row's moves [routers, rows], numbered like endings. A row that has ended repeats its last."""
        state, action = torch.zeros_like(choices[:, 0]), choices[:, 0]
        moves = [action]
        for _ in range(self.depth):
            following = self.next[state, action]
            state = torch.where(following == END, state, following)
            action = choices.gather(1, state.unsqueeze(1)).squeeze(1)
            moves.append(state * self.actions + action)
        return moves

    def costs_to_go(self, errors: Tensor, betas: Tensor, choices: Tensor | None) -> Tensor:
        """Backward induction: what each action costs a row, given the `choices` of the routers further on.

        `errors` are those of each ending, shaped like scores. `betas` is [routers, actions, rows]. One call needs no
        `choices`.
        """
        fees = betas.unsqueeze(1) * self._charged
        if choices is None:
            return fees + errors
        leads_on, following = self._leads_on.to(errors.dtype), self.next.flatten().clamp(min=0)
        costs = at_once = torch.addcmul(fees, errors, 1 - leads_on)
        for _ in range(self.depth):  # Each round makes one more level exact, from the deepest up.
            incurred = costs.gather(2, choices.unsqueeze(2)).squeeze(2)
            costs = torch.addcmul(at_once, incurred.index_select(1, following).view(costs.shape), leads_on)
        return costs
