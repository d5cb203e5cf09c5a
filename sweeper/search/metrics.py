"""A trial's parameters and metrics under the names that MLflow and trials.parquet share."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from sweeper.search.trial import Trial
from trainers.measure import ACCURACY, Measure, Yardstick


class Naming:
    """Gives trials' parameters and metrics their public names.

    `keys` holds each model's name as MLflow will take it. Every `deferral_loss` is at `error_price`.
    """

    def __init__(self, models: Sequence[str], error_price: float, yardstick: Yardstick = ACCURACY) -> None:
        self._error_price, self._yardstick = error_price, yardstick
        self.keys: dict[str, str] = {}
        # Names that are fit as they stand go first, so that none of them is the one to be changed.
        for model in sorted(models, key=lambda name: name != _as_key(name)):
            key = _as_key(model)
            while key in self.keys.values():
                key += "_"
            self.keys[model] = key
        self._experts = [self.keys[model] for model in models[1:]]

    def params(self, trial: Trial) -> dict[str, Any]:
        split = ((*key.partition("/"), value) for key, value in trial.config.parameters().items())
        return {f"{kind}/{self.keys[model]}" if slash else kind: value for kind, slash, model, value in split}

    def measured(self, measure: Measure, prefix: str = "") -> dict[str, float]:
        named = measure.named(self._experts, self._yardstick) | {
            "deferral_loss": measure.deferral_loss(self._error_price)
        }
        return {prefix + key: value for key, value in named.items()}

    def final(self, trial: Trial) -> dict[str, float]:
        """What only a complete trial has."""
        if trial.test is None or trial.paper_losses is None:
            return {}
        return self.measured(trial.test, "test/") | dict(
            zip(("paper_loss", "test/paper_loss"), trial.paper_losses, strict=True)
        )


def _as_key(name: str) -> str:
    """MLflow takes few characters in a key, and nothing that a path would resolve differently."""
    key = re.sub(r"[^/\w.\- :]", "_", name)[:200]
    return key if posixpath.normpath(f"x/{key}") == f"x/{key}" else re.sub(r"[/.]", "_", key)
