"""Printing the records of the `sweeper` logger. Only the command does: a program configures `logging` itself."""

import logging

from sweeper.credentials import without_credentials
from sweeper.plain_output import print_line

ROOT_LOGGER_NAME = "sweeper"
DEBUG_FORMATTER = logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S")


class _ConsoleLogHandler(logging.Handler):
    """Prints each record to standard error, with its control characters escaped."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the message of `record`. A debug record also gets its time and logger, and loses any credentials."""
        if record.levelno > logging.DEBUG:
            return super().format(record)
        return redact_lines(DEBUG_FORMATTER.format(record))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print_line(self.format(record), err=True)
        except OSError:  # A closed pipe must not fail the work that is being logged.
            self.handleError(record)


def log_to_console(level: int, logger_name: str = ROOT_LOGGER_NAME) -> None:
    """Print to standard error the records from `level` up of `logger_name`, which is `sweeper` or one below it."""
    logging.getLogger(ROOT_LOGGER_NAME).handlers = [_ConsoleLogHandler()]
    logger = logging.getLogger(logger_name)
    logger.setLevel(min(level, logger.getEffectiveLevel()))


def redact_lines(text: str, uri: str = "") -> str:
    """Return `text`, such as a traceback, without the credentials of `uri` or of any URI that it holds."""
    return "\n".join(without_credentials(line, uri) for line in text.splitlines())
