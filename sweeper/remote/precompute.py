"""Stage one's models, trained from a cluster's head into the folder here."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from sweeper import terminal
from sweeper.config.models import NAMED_DATASETS, ModelsFile
from sweeper.config.user_code import UserCode
from sweeper.errors import SweepError
from sweeper.paths import is_dir
from sweeper.precompute import progress
from sweeper.remote.head import OUT, SPEC, HeadCommand, is_readable_on_head


def precompute_on_cluster(
    cluster_file: Path,
    spec: ModelsFile,
    file: Path,
    code: Sequence[UserCode],
    marker: Path,
    wanted: Sequence[Path],
    console: Console,
) -> None:
    """`wanted` are the models' files, whose names say all that shaped them."""
    name = hashlib.sha256(" ".join(path.name for path in wanted).encode()).hexdigest()[:32]
    command = HeadCommand(cluster_file, f"precompute-{name}", wanted[0].parent, console.print)
    sent = spec.model_dump(mode="json", exclude_unset=True, exclude={"root"})
    inputs: dict[str, Path | str] = {f"{OUT}/{marker.name}": marker}
    if "://" in spec.dataset:
        if not is_readable_on_head(spec.dataset):
            sent["dataset"] = "table.parquet"  # With this suffix, a directory is read as a table too.
            inputs[sent["dataset"]] = spec.dataset
    elif spec.dataset.lower() not in NAMED_DATASETS:
        dataset = file.parent / Path(spec.dataset).expanduser()
        sent["dataset"] = "dataset" if is_dir(dataset) else "dataset.parquet"
        inputs[sent["dataset"]] = dataset
    for number, model in enumerate([sent["predictor"], *sent["experts"]]):
        if weights := model.get("weights"):
            model["weights"] = f"weights-{number}.safetensors"
            inputs[model["weights"]] = file.parent / Path(weights).expanduser()
    command.send(sent, inputs, code)

    with terminal.progress(console) as bars:
        updates = {model.name: bars.add(model.name, model.epochs, "epochs") for model in spec.classifiers().values()}
        shown: dict[str, int] = {}

        def on_poll() -> None:
            for name, epochs in progress.read(wanted[0].parent).items() - shown.items():
                updates[name](epochs)
                shown[name] = epochs

        command.run(["precompute", "--models", SPEC], on_poll)
    progress.clear(wanted[0].parent)
    if not all(path.exists() for path in wanted):
        raise SweepError(f"The head of {cluster_file} read other images than this machine. Run ray up to update it.")
