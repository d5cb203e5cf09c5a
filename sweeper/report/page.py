"""report.html: one file with no script, which loads nothing."""

from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeper import files
from sweeper.record.folder import REPORT
from sweeper.report import charts, commands, figures, wording
from sweeper.report.verdict import headline, sentences
from sweeper.results.findings import Findings
from sweeper.tracking.store import Logged

# Why a sweep has no final results yet, if it has none.
type Unfinished = Literal["running", "stopped"] | None


def write_report(folder: Path, findings: Findings, unfinished: Unfinished = None) -> Path:
    """Writes the report into a run folder, and returns its path."""
    files.write(folder / REPORT, render(folder, findings, unfinished))
    return folder / REPORT


def render(folder: Path, findings: Findings, unfinished: Unfinished = None, links: bool = True) -> str:
    """The page as text."""
    environment = Environment(
        loader=PackageLoader("sweeper.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "percent": figures.percent,
        "rough_percent": figures.rough_percent,
        "number": figures.number,
        "budget": figures.budget,
        "with_margin": figures.with_margin,
        "share_with_margin": figures.share_with_margin,
        "thousands": "{:,}".format,
    }
    return environment.get_template("report.html.jinja").render(
        findings=findings,
        verdict=findings.verdict,
        headline=headline(findings),
        sentences=sentences(findings),
        unfinished=unfinished,
        export=lambda point: commands.export(findings, folder, point),
        mlflow_ui=commands.mlflow_ui(findings.mlflow),
        logged=findings.mlflow if findings.mlflow and links else Logged(""),
        wording=wording,
        scale=figures.Scale(findings.yardstick),
        yardstick=findings.yardstick,
        colours=charts.colours(findings),
        frontier_charts=charts.frontier_charts(findings),
        trial_charts=charts.trial_charts(findings),
    )
