"""Loading the router of a directory, and loading it again when the directory changes."""

import asyncio
import logging
from pathlib import Path

from sweeper.errors import SweepError, first_line
from sweeper.record.folder import ROUTER
from sweeper.routing.folder import INDEX, load_stored_router
from sweeper.routing.retirement import retire_models
from sweeper.serving.deployment import Deployment
from sweeper.serving.metrics import ProxyMetrics
from sweeper.serving.settings import ServerSettings

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.5


class RouterLoader:
    """Holds the latest router of `directory` that could be loaded.

    Attributes:
        deployment: The router in use. A reload replaces it in one step.
    """

    def __init__(self, directory: Path, settings: ServerSettings, metrics: ProxyMetrics) -> None:
        """Load the router with the goal and the unavailable models of `settings`, or raise `BadInput`."""
        self._directory = directory
        self._settings = settings
        self._metrics = metrics
        self._signature = self._read_signature()
        self._activate_deployment(self._load_deployment())
        settings.validate_models(self.deployment.stored.models)

    async def watch_directory(self) -> None:
        """Reload the router after each change to its files, until this task is cancelled."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if (signature := await asyncio.to_thread(self._read_signature)) == self._signature:
                continue
            self._signature = signature
            try:
                deployment = await asyncio.to_thread(self._load_deployment)
            except Exception as error:  # No fault in the new files may stop the server.
                # If the files have changed again, an export was under way, and the next poll loads it.
                if self._read_signature() == signature:
                    self._metrics.record_reload(is_loaded=False)
                    reason = str(error) if isinstance(error, SweepError) else first_line(error)
                    logger.warning("The previous router stays in use. %s", reason)
            else:
                self._activate_deployment(deployment)
                self._metrics.record_reload(is_loaded=True)
                logger.info("Loaded the new router in %s.", self._directory)

    def _load_deployment(self) -> Deployment:
        stored = load_stored_router(self._directory).with_goal(**self._settings.goal)
        # A new export may lack a model that the command line retired from the first one.
        unavailable = set(self._settings.unavailable) & set(stored.models)
        return Deployment(retire_models(stored, unavailable), self._settings.prompt_column)

    def _activate_deployment(self, deployment: Deployment) -> None:
        self._metrics.register_router(deployment.stored.models, deployment.default_router.spend_target)
        self.deployment = deployment

    def _read_signature(self) -> frozenset[tuple[int, int, int]] | None:
        """Return the inode, the change time and the size of each file of the router, or None if one has vanished."""
        patterns = [f"{prefix}{name}" for prefix in ("", f"{ROUTER}/") for name in (INDEX, "weights-*.safetensors")]
        try:
            statuses = [path.stat() for pattern in patterns for path in self._directory.glob(pattern)]
        except OSError:
            return None
        return frozenset((status.st_ino, status.st_ctime_ns, status.st_size) for status in statuses)
