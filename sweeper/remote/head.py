"""A command on a cluster's head that outlives our connection. All goes through Ray's own `exec` and `rsync`."""

import json
import logging
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import files
from sweeper.compute.target import NOTICE
from sweeper.config.user_code import UserCode
from sweeper.credentials import has_credentials
from sweeper.errors import BadInput, SweepError
from sweeper.table.location import download_table, local_path

SPEC, OUT = "spec.yaml", "out"
LOG, STATUS = ".log", ".status"
SECONDS_BETWEEN_POLLS = 2
# A head that has restarted has lost the command, so every so many polls it is started again if it is not running.
POLLS_BETWEEN_STARTS = 20
SECONDS_OUT_OF_REACH = 300


logger = logging.getLogger(__name__)


class Unreachable(SweepError):
    pass


def is_readable_on_head(location: str) -> bool:
    """Return whether the head may open `location` itself. Local files, and URIs with credentials, are sent as data."""
    return local_path(location) is None and not has_credentials(location)


class HeadCommand:
    """A `sweep` command that runs on a cluster's head.

    `work` is a folder of finished pieces inside a command's --out. It is kept the same on both machines. `say` gets
    the command's notices.
    """

    def __init__(self, cluster_file: Path, name: str, work: Path, say: Callable[[str], None]) -> None:
        self._cluster, self._work, self._say, self._said = cluster_file, work, say, set[str]()
        self._home = f"defer-sweep-jobs/{name}"
        self._remote_work = f"{OUT}/{work.name}"

    def send(self, spec: Mapping[str, Any], inputs: Mapping[str, Path | str], code: Iterable[UserCode]) -> None:
        """Copy `spec`, `code` and `inputs` to the head. `inputs` maps names on the head to local paths or URIs."""
        self._work.mkdir(exist_ok=True)
        self._forget()
        try:
            self._exec(f"mkdir -p {self._remote_work} && command -v sweep")
        except Unreachable as error:
            start_command = shlex.join(["ray", "up", str(self._cluster), "--no-config-cache"])
            raise SweepError(f"{error} Is it up, with sweep installed? Run: {start_command}") from None
        sources = [source for own in code for source in own.sources]
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / SPEC).write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")
            own = {SPEC: Path(scratch) / SPEC, self._remote_work: self._work} | {path.name: path for path in sources}
            for name, location in (own | dict(inputs)).items():
                path = _prepare_upload(location, Path(scratch) / "copies" / name)
                slash = "/" if path.is_dir() else ""
                self._ray("rsync-up", f"{path.resolve()}{slash}", f"{self._home}/{name}{slash}", timeout=None)

    def run(self, arguments: Sequence[str], on_poll: Callable[[], None]) -> None:
        """Starts the command unless it is running, and follows it. `on_poll` is called after each fetch."""
        status, log = f"{self._remote_work}/{STATUS}", f"{self._remote_work}/{LOG}"
        verbose_flags = ["--verbose"] if logger.isEnabledFor(logging.DEBUG) else []
        sweep = shlex.join(["sweep", *arguments, "--out", OUT, "--address", "auto", *verbose_flags])
        command = f"{sweep} >{log} 2>&1 & echo $! >pid; wait $!; echo $? >{status}"
        script = shlex.quote(f"[ -e {status} ] || {{ {command}; }}")
        # The pause lets the command leave our session before the session ends.
        start = f"setsid -f flock -n lock sh -c {script} </dev/null >/dev/null 2>&1; sleep 0.2"
        try:
            self._exec(f"flock -n lock rm -f {status} {log}; {start}")
            code, lines = self._follow(start, on_poll)
        except BaseException as stop:
            if not isinstance(stop, Exception):  # Ctrl-C or SIGTERM
                with suppress(Unreachable):
                    self._exec("flock -n lock true || { kill $(cat pid); flock -w 10 lock true; }", timeout=20)
                    self._fetch(timeout=20)
            raise
        finally:
            self._forget()
            # A fetch also copies the temporary files that the head is writing at that moment.
            files.remove_stale_temporary_files(self._work.glob(files.TEMPORARY_FILE_PATTERN))
        logger.debug("The command on the head ended with status %d. It wrote:\n%s", code, "\n".join(lines))
        if code:
            failure = BadInput if code == 2 else SweepError
            raise failure(f"On the head of {self._cluster}, with status {code}: {lines[-1] if lines else 'no output'}")

    def _follow(self, start: str, on_poll: Callable[[], None]) -> tuple[int, list[str]]:
        heard, polls = time.monotonic(), 0
        while True:
            polls += 1
            try:
                if polls % POLLS_BETWEEN_STARTS == 0:
                    self._exec(start)
                self._fetch()
                if status := self._read(STATUS).strip():
                    self._fetch()  # The first fetch may have listed the files before the last was written.
                heard = time.monotonic()
            except Unreachable as error:
                if time.monotonic() - heard > SECONDS_OUT_OF_REACH:
                    raise SweepError(f"{error} The work goes on there; the same command joins it again.") from None
            else:
                on_poll()
                for line in self._read(LOG).splitlines(keepends=True):
                    if line.startswith(NOTICE) and line.endswith("\n") and line not in self._said:
                        self._said.add(line)
                        self._say(line.strip())
                if status:
                    return int(status), self._read(LOG).splitlines()
            time.sleep(SECONDS_BETWEEN_POLLS)

    def _fetch(self, timeout: float = 600) -> None:
        self._ray("rsync-down", f"{self._home}/{self._remote_work}/", f"{self._work.resolve()}/", timeout=timeout)

    def _read(self, name: str) -> str:
        return (self._work / name).read_text(errors="replace") if (self._work / name).exists() else ""

    def _forget(self) -> None:
        for name in (LOG, STATUS):
            (self._work / name).unlink(missing_ok=True)

    def _exec(self, script: str, timeout: float = 120) -> None:
        self._ray("exec", f"mkdir -p ~/{self._home} && cd ~/{self._home} && {{ {script}; }}", timeout=timeout)

    def _ray(self, verb: str, *arguments: str, timeout: float | None) -> None:
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", verb, str(self._cluster), *arguments]
        try:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout,
                check=True,
            )
        except subprocess.SubprocessError as error:
            said = re.sub(r"\x1b\[[0-9;]*m", "", (getattr(error, "output", None) or b"").decode(errors="replace"))
            logger.debug("ray %s failed. It wrote:\n%s", verb, said)
            last = next((line.strip() for line in reversed(said.splitlines()) if line.strip()), "no answer")
            raise Unreachable(f"{self._cluster}: ray {verb} failed ({last[:300]}).") from None


def _prepare_upload(location: Path | str, copy_path: Path) -> Path:
    """Return a local path that holds the content of `location`, which is copied to `copy_path` if necessary."""
    path = location if isinstance(location, Path) else local_path(location)
    if path is None:
        download_table(str(location), copy_path)
        return copy_path
    return _without_links(path, copy_path)


def _without_links(path: Path, spare: Path) -> Path:
    """Ray would send a symbolic link as a link. A folder that holds any is first copied to `spare`, with real files."""
    if path.is_dir() and any(inner.is_symlink() for inner in path.rglob("*")):
        return Path(shutil.copytree(path, spare, ignore_dangling_symlinks=True))
    return path
