"""A trial's configuration: one point of the search space."""

from dataclasses import dataclass

type Parameter = str | int | float


@dataclass(frozen=True)
class ModelConfig:
    name: str
    beta: float
    error_weight: float | None = None  # None unless the space sets it.


@dataclass(frozen=True, kw_only=True)
class TrialConfig:
    """All that one trial was asked to train. A field that cannot matter to this trial is None."""

    router: str
    hidden: int | None
    batch_size: int
    epochs: int
    max_calls: int
    answer: str = "expert"
    seed: int
    setting: str
    surrogate: str
    gce_alpha: float | None
    lr: float
    weight_decay: float
    # Those in use.
    experts: tuple[ModelConfig, ...]
    # Whether they were chosen by name, and not as the first so many.
    experts_named: bool
    # The step of the ladder that the betas were chosen for.
    error_price: float | None
    # Where deferring saves the predictor's price: the predictor, with that price as its beta.
    predictor: ModelConfig | None

    def parameters(self) -> dict[str, Parameter]:
        """The configuration as users see it. A key about one model is the parameter, a slash and the model's name."""
        from sweeper.plain import get_stored_fields  # It needs pydantic, which a GPU machine's own Python may lack.

        nested = ("experts", "experts_named", "error_price", "predictor")
        flat = {key: value for key, value in get_stored_fields(self).items() if key not in nested}
        flat["experts"] = ", ".join(expert.name for expert in self.experts) if self.experts_named else None
        flat |= {"n_experts": len(self.experts), "error_price": self.error_price}
        flat |= {f"beta/{model.name}": model.beta for model in (self.predictor, *self.experts) if model}
        flat |= {f"error_weight/{expert.name}": expert.error_weight for expert in self.experts}
        return {key: value for key, value in flat.items() if value is not None}
