"""The standard error of the MLflow process, as debug records of the driver."""

import logging
import os
import subprocess
import tempfile

from sweeper.diagnostics import redact_lines
from sweeper.tracking.store import tracking_uri

logger = logging.getLogger(__name__)


class ErrorOutput:
    """Captures a process's standard error if debug logging is enabled, and otherwise discards it.

    It uses a temporary file, since a write to a pipe would fail once the driver has been killed.

    Attributes:
        is_captured: Whether debug logging was enabled at construction.
        descriptor: The value for `stderr` of `subprocess.Popen`.
    """

    def __init__(self) -> None:
        self.is_captured = logger.isEnabledFor(logging.DEBUG)
        self._file = tempfile.TemporaryFile() if self.is_captured else None  # noqa: SIM115
        self.descriptor = self._file.fileno() if self._file else subprocess.DEVNULL
        self._offset = 0

    def log_new_lines(self) -> None:
        """Log the lines that were written since the last call. A partial line waits, since it cannot be redacted."""
        if self._file is None:
            return
        content = os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._offset, self._offset)
        content = content[: content.rfind(b"\n") + 1]
        self._offset += len(content)
        if content.strip():
            text = redact_lines(content.decode(errors="replace"), tracking_uri())
            logger.debug("The MLflow process wrote:\n%s", text)

    def close(self) -> None:
        """Log the remaining lines, and delete the file."""
        self.log_new_lines()
        if self._file:
            self._file.close()
            self._file = None
