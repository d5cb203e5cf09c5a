"""The forward pass of a stored dense network, on NumPy. `trainers.dense` trains it and describes its weights."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from trainers.arrays import Array

# Rows are scored in chunks of about this many activations, which fit in a CPU's cache.
ACTIVATIONS_PER_CHUNK = 2**16
MIN_CHUNK_ROWS = 64


class NetworkInputs(NamedTuple):
    """What a router may read of some rows."""

    numbers: Array  # float32 [rows, inputs]
    images: Array | None = None  # uint8 [rows, height, width, channels]

    @property
    def row_count(self) -> int:
        return len(self.numbers)

    def select_rows(self, rows: slice | Array) -> "NetworkInputs":
        """Return the inputs of `rows`, a slice or an array of indices."""
        return NetworkInputs(self.numbers[rows], None if self.images is None else self.images[rows])


# Returns float64 scores [folds, states, actions, rows].
type ScoreFunction = Callable[[NetworkInputs], Array]


def load_dense_network(weights: Mapping[str, Array]) -> ScoreFunction:
    """Return the function that computes the scores of each fold's network in `weights`.

    It works in float64. In float32, a row near a threshold could fall either way, depending on the rows sent with it.
    """
    hidden, output, direct = (weights[name].astype(np.float64) for name in ("hidden", "output", "direct"))
    fold_count, state_count, action_count, hidden_size = output.shape
    # All folds and states read the same inputs, so each of these layers is one matrix product.
    hidden = hidden.reshape(fold_count * state_count * hidden_size, hidden.shape[-1])
    direct = direct.reshape(fold_count * state_count * action_count, direct.shape[-1])
    chunk_size = max(MIN_CHUNK_ROWS, ACTIVATIONS_PER_CHUNK // (len(hidden) + len(direct)))

    def compute_scores(inputs: NetworkInputs) -> Array:
        scores = np.empty((fold_count, state_count, action_count, inputs.row_count))
        for start in range(0, inputs.row_count, chunk_size):
            rows = slice(start, start + chunk_size)
            numbers = inputs.numbers[rows].astype(np.float64).T
            activations = hidden @ numbers[: hidden.shape[1]]
            np.maximum(activations, 0, out=activations)
            chunk = output @ activations.reshape(fold_count, state_count, hidden_size, numbers.shape[1])
            np.add(chunk, (direct @ numbers[: direct.shape[1]]).reshape(chunk.shape), out=scores[..., rows])
        return scores

    return compute_scores


def concatenate_networks(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, Array]:
    """Return one network that gives the scores of `first` and then those of `second`, which read the same inputs."""
    # Each score depends on the hidden units of its own network alone.
    no_padding = [(0, 0)] * 3
    outputs = [
        np.pad(first["output"], [*no_padding, (0, second["hidden"].shape[2])]),
        np.pad(second["output"], [*no_padding, (first["hidden"].shape[2], 0)]),
    ]
    layers = {name: np.concatenate([first[name], second[name]], 2) for name in ("hidden", "direct")}
    return layers | {"output": np.concatenate(outputs, 2)}
