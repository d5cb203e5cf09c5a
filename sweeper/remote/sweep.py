"""The executor that trains on a `ray up` cluster, and fetches the results into the local run directory."""

from dataclasses import dataclass
from pathlib import Path

from sweeper import files
from sweeper.compute.executor import TrainingCallbacks
from sweeper.plan import Plan
from sweeper.record.folder import MANIFEST, PACKS, RunFolder
from sweeper.record.store import TrialStore
from sweeper.remote.head import OUT, SPEC, HeadCommand, is_readable_on_head
from trainers.data import RouterData


@dataclass(frozen=True)
class ClusterExecutor:
    """Runs the `sweep` command on a cluster's head. Finished trials are uploaded, so a sweep can change clusters.

    Attributes:
        cluster_file: The file that `ray up` was given.
        run_directory: The sweep's store, whose trial files are synchronized with the head.
    """

    cluster_file: Path
    run_directory: RunFolder

    def train_trials(self, plan: Plan, data: RouterData, store: TrialStore, callbacks: TrainingCallbacks) -> None:
        """Implement `Executor.train_trials`. The head reads the table itself, and `store` is `run_directory`."""
        job_name = f"sweep-{plan.manifest.id}"
        command = HeadCommand(self.cluster_file, job_name, self.run_directory.path / PACKS, callbacks.on_notice)
        self._upload_inputs(command, plan)

        def load_fetched_trials() -> None:
            self.run_directory.refresh()
            callbacks.on_progress(0)

        command.run(["--space", SPEC], load_fetched_trials)
        if len(store.trials) < plan.manifest.trials and not plan.search_space.spec.search.timeout:
            # The first call joined an earlier command, which had asked for fewer trials.
            command.run(["--space", SPEC], load_fetched_trials)

    def _upload_inputs(self, command: HeadCommand, plan: Plan) -> None:
        """Send the configuration, manifest and user code of `plan` to the head, and the table if the head needs it."""
        manifest = plan.manifest
        inputs: dict[str, Path | str] = {f"{OUT}/{MANIFEST}": self.run_directory.path / MANIFEST}
        table = manifest.table
        is_uri = "://" in table
        # The manifest holds a URI without its credentials.
        location = plan.search_space.spec.data.table if is_uri else table
        if not is_readable_on_head(location):
            table_path = Path(table.partition("?")[0] if is_uri else table)
            table = files.safe_name(f"table{''.join(table_path.suffixes[-2:])}")
            inputs[table] = location
        config = manifest.space | {"data": manifest.space["data"] | {"table": table}}
        command.send(config, inputs, plan.surrogates.values())
