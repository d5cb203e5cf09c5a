"""`sweep report`."""

from pathlib import Path

from sweeper import files
from sweeper.errors import BadInput
from sweeper.record.findings import current_findings
from sweeper.record.folder import Manifest, RunFolder
from sweeper.report.page import write_report
from sweeper.results.findings import Findings


def report_on(path: Path) -> Path:
    folder = RunFolder(path)
    manifest = folder.manifest()
    folder.refresh()
    if (findings := current_findings(folder)) and findings.effort.planned >= manifest.trials:
        return write_report(path, findings)
    return write_report(path, findings_so_far(folder, manifest), "running" if files.in_use(path) else "stopped")


def findings_so_far(folder: RunFolder, manifest: Manifest) -> Findings:
    """A sweep that is under way, or was stopped, has no findings yet. They take the table to work out."""
    if not folder.counts()["complete"]:
        raise BadInput(f"{folder.path}: no trial is complete yet, so there is nothing to report.")

    from sweeper.driver import evaluate_stored_trials
    from sweeper.record.resume import restore_dataset

    return evaluate_stored_trials(folder, manifest, restore_dataset(folder, manifest)).findings
