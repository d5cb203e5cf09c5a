"""The pick as an MLflow model: the exported router and this package's source, with no pickle."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

import sweeper
from sweeper.config.user_code import OUR_PACKAGES
from sweeper.errors import BadInput
from sweeper.routing.folder import load_stored_router
from sweeper.routing.stored import StoredRouter

# What a logged model needs to load and predict. MLflow's pyfunc needs pandas, which mlflow-skinny does not install.
REQUIREMENTS = (
    "filelock",
    "mlflow-skinny",
    "mmh3",
    "numpy",
    "pandas",
    "pillow",
    "pyarrow",
    "pydantic",
    "python-dateutil",
    "ruamel.yaml",
    "safetensors",
    "scipy",
)
# MLflow wants a default of the parameter's own type.
NO_BUDGET = -1.0


def get_requirements(stored: StoredRouter) -> list[str]:
    """Return the distributions that `stored` needs as an MLflow model, at any budget: torch only for a pixel router."""
    reads_images = any(
        side.reads_images for points in stored.points.values() for point in points for side in point.sides
    )
    return [*REQUIREMENTS, "torch"] if reads_images else list(REQUIREMENTS)


def save_model(router: Path, scratch: Path, identity: Model) -> Path:
    """Returns the model's folder, inside `scratch`. `identity` holds the ids under which it is logged."""
    source = Path(sweeper.__file__).parent.parent
    for package in OUR_PACKAGES:
        shutil.copytree(source / package, scratch / package, ignore=shutil.ignore_patterns("__pycache__", "example"))
    stored = load_stored_router(router)
    unavailable = ParamSpec("unavailable", "string", [], (-1,))
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        mlflow_model=identity,
        loader_module=__name__,
        data_path=str(router),
        code_paths=[str(scratch / package) for package in OUR_PACKAGES],
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in get_requirements(stored)],
        signature=ModelSignature(
            outputs=None if stored.needs_answers(stored.pick) else Schema([ColSpec("string", "route")]),
            params=ParamSchema([unavailable, ParamSpec("budget", "double", NO_BUDGET)]),
        ),
    )
    return scratch / "model"


class _Served:
    def __init__(self, path: str) -> None:
        self._router = sweeper.load_router(path)

    def predict(self, table: Any, params: dict[str, Any] | None = None) -> list[Any]:
        """A name per row, or what `replay` gives if the pick needs answers or the budget's router combines."""
        unavailable, budget = list((params or {}).get("unavailable", ())), (params or {}).get("budget", NO_BUDGET)
        try:
            router = self._router.with_budget(None if budget == NO_BUDGET else budget)
            played = router.replay(table, unavailable)
            return list((played if self._router.needs_answers or router.combines else played["route"]).to_pylist())
        except BadInput as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by name."""
    return _Served(path)
