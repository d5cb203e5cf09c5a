"""What a partially observed log can and cannot measure."""

from dataclasses import dataclass

from trainers.arrays import Array

# A model is reported as partly unsupported from this fraction of the rows on.
MIN_UNSUPPORTED_FRACTION = 0.02


@dataclass(frozen=True)
class LogCoverage:
    """The limits of the doubly robust estimates.

    A cell is *unsupported* if the model was hardly ever called on rows like that one. Its true mean may then be
    anything, and routers are trained and chosen as if it were the worst.

    Attributes:
        is_called: [rows, models], whether the log has the call.
        inverse_propensities: [rows, models], one over the probability of the call, or 0 in an unsupported cell.
        is_measured: By model, whether it has enough answers to be supported anywhere.
        uncalled_fractions: By model, the fraction of the training rows on which it was not called.
        max_loss: The loss that an unsupported cell is given.
        loss_bias_bound: By model, how far residual confounding may move its mean loss.
        accuracy_bias_bound: The same for its accuracy.
    """

    is_called: Array
    inverse_propensities: Array
    is_measured: Array
    uncalled_fractions: Array
    max_loss: float
    loss_bias_bound: Array
    accuracy_bias_bound: Array

    @property
    def weights(self) -> Array:
        """[rows, models]: how many rows each logged answer stands for."""
        return self.inverse_propensities * self.is_called

    def compute_bias_profile(self, rows: Array | slice) -> Array:
        """Return [rows, models]: each cell's residual confounding, relative to its model's mean.

        It grows with the probability that the model is not called, since the calls there are a less fair sample.
        """
        uncalled_probabilities = 1 - 1 / self.inverse_propensities[rows].clip(1)
        return uncalled_probabilities / self.uncalled_fractions.clip(1e-6)

    @property
    def unsupported_fractions(self) -> Array:
        """By model: the fraction of the rows on which it is unsupported."""
        return (self.inverse_propensities == 0).mean(0)
