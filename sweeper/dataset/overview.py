"""What was read from a table, for the user to check against what they meant."""

from dataclasses import dataclass
from typing import Any

from sweeper.plain import get_stored_fields


@dataclass(frozen=True)
class ModelOverview:
    accuracy: float | None
    # The share of the table's rows on which it gave an answer.
    answered: float
    price: float
    error_cost: float | None = None


@dataclass(frozen=True)
class Overview:
    """What was read. Figures are over all rows that the sweep uses. `features` gives each column's kind."""

    rows: int
    units: int
    models: dict[str, ModelOverview]
    features: dict[str, str]

    def as_map(self) -> dict[str, Any]:
        """As users get it, with only the figures that the table has."""
        models = {
            name: {key: value for key, value in get_stored_fields(model).items() if value is not None}
            for name, model in self.models.items()
        }
        return get_stored_fields(self) | {"models": models}
