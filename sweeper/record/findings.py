"""findings.json: what a finished sweep found, kept so that its report can be drawn without the table."""

from pathlib import Path
from typing import Any

from sweeper import files
from sweeper.errors import BadInput
from sweeper.migrations.run_format_1 import upgrade_findings
from sweeper.plain import from_plain, to_plain
from sweeper.record.folder import FINDINGS, FORMAT, RunFolder
from sweeper.results.findings import Findings


def write_findings(folder: Path, findings: Findings) -> None:
    files.write_json(folder / FINDINGS, {"format": FORMAT} | to_plain(findings), indent=None)


def read_findings(folder: Path) -> Findings:
    def build(**stored: Any) -> Findings:
        format_number = stored.pop("format")
        return from_plain(Findings, upgrade_findings(stored) if format_number == 1 else stored)

    return files.read_json(folder / FINDINGS, FORMAT, build)


def current_findings(folder: RunFolder) -> Findings | None:
    """None unless they cover every recorded trial."""
    try:
        findings = read_findings(folder.path)
    except FileNotFoundError, BadInput:  # They are derived, so damaged ones are as good as none.
        return None
    return findings if findings.effort.trials == len(folder.trials) else None
