"""The models file, which `sweep precompute` reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sweeper import limits
from sweeper.config import yaml_file
from sweeper.config.yaml_file import Classes, Number, Problem, Section, Whole, one_of
from sweeper.errors import quoted

# By the names of their classes in torchvision.datasets.
NAMED_DATASETS = {"cifar10": "CIFAR10", "svhn": "SVHN", "fashion-mnist": "FashionMNIST"}
PerChannel = Field(min_length=3, max_length=3)


class Training(Section):
    """Settings that the file gives for all models, and that each may override."""

    epochs: Annotated[Whole, Field(ge=0, le=limits.EPOCHS)] = 15
    batch_size: Annotated[Whole, Field(ge=2)] = 128
    optimizer: Annotated[Literal["adam", "adamw"], one_of("adam", "adamw")] = "adamw"
    schedule: Annotated[Literal["constant", "one-cycle"], one_of("constant", "one-cycle")] = "one-cycle"
    lr: Annotated[Number, Field(gt=0)] = 1e-2
    weight_decay: Annotated[Number, Field(ge=0)] = 0.05
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    mean: Annotated[list[Number], PerChannel] = [0.5, 0.5, 0.5]
    std: Annotated[list[Annotated[Number, Field(gt=0)]], PerChannel] = [0.25, 0.25, 0.25]


class Classifier(Training):
    model: str
    name: Annotated[str, Field(min_length=1)]
    weights: str | None = None


def _as_map(given: Any) -> Any:
    """`resnet10`, `{name: resnet10}` and `{model: resnet10}` are the same model."""
    if isinstance(given, str):
        given = {"model": given}
    if isinstance(given, dict) and (either := given.get("model", given.get("name"))):
        return {"model": either, "name": str(either).rpartition(":")[2]} | given
    return given


class ModelsFile(Training):
    dataset: str
    classes: Classes | None = None
    root: str = "~/.cache/defer-sweep"
    image_size: Annotated[Whole, Field(ge=8, le=limits.IMAGE_SIDE)] | None = None
    holdout: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    in_sample: bool = False
    cpus: Annotated[Whole, Field(ge=1)] | None = None
    keep: list[Annotated[str, one_of("image", "embedding")]] = ["image", "embedding"]
    predictor: Annotated[Classifier, BeforeValidator(_as_map)]
    experts: Annotated[
        list[Annotated[Classifier, BeforeValidator(_as_map)]], Field(min_length=1, max_length=limits.EXPERTS)
    ]

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        seen = {self.predictor.name.casefold()}
        for index, expert in enumerate(self.experts):
            if expert.name.casefold() in seen:
                raise Problem(f"{quoted(expert.name)} is taken. Give each model its own name.", "experts", index)
            seen.add(expert.name.casefold())
        return self

    def classifiers(self) -> dict[str, Classifier]:
        """Each model by its place in the file, with the file's settings filled in."""
        places = {"predictor": self.predictor} | {f"experts[{i}]": e for i, e in enumerate(self.experts)}
        filled = {}
        for place, model in places.items():
            common = self.model_dump(include=set(Training.model_fields))
            if model.weights:
                common["epochs"] = 0
            filled[place] = Classifier(**common | model.model_dump(exclude_unset=True))
        return filled


def load_models(path: Path, overrides: Sequence[str] = ()) -> ModelsFile:
    return yaml_file.load(ModelsFile, path, overrides)
