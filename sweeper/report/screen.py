"""A sweep's last screen, and `sweep status`."""

from itertools import accumulate
from pathlib import Path

from rich.console import Console
from rich.table import Table

from sweeper import files, paths, terminal
from sweeper.record.findings import current_findings
from sweeper.record.folder import REPORT, SUMMARY, Manifest, RunFolder
from sweeper.report import commands, figures, wording
from sweeper.report.figures import Scale
from sweeper.report.verdict import headline, sentences
from sweeper.results.findings import Findings, PointResult
from sweeper.tracking.store import Logged
from trainers.measure import Measure, Yardstick

# The table names those who answer in about so many letters. A sentence then names all of the pick's.
ROOM_FOR_NAMES = 60


def show_findings(findings: Findings, out: Path, console: Console) -> None:
    """The routers, the verdict and what to do next, for the run folder `out`."""
    console.print(f"\n{wording.counts(findings.effort.counts)}.")
    tables = [_routers(findings), _repeats(findings), _subgroups(findings)]
    for table in (table for table in tables if table.row_count):
        console.print(table)
    wrapped = not console.is_terminal
    console.print(headline(findings).text, style="bold", soft_wrap=wrapped)
    missed = wording.goal(findings) if findings.goal_missed or findings.best_is_unknown else ""
    for paragraph in (
        *sentences(findings),
        *findings.caveats,
        missed,
        wording.missed_on_test(findings),
        _all_of_the_picks(findings),
        _classes(findings),
        wording.prospects(findings),
    ):
        if paragraph:
            console.print(paragraph, soft_wrap=wrapped)

    report = str(out / REPORT) if paths.exists(out / REPORT) else terminal.command("sweep", "report", out)
    lines = [("Report", report), ("Export", commands.export(findings, out, findings.pick))]
    if others := [point for point in findings.points if point != findings.pick]:
        lines.append(("  or a row", commands.export(findings, out, findings.advised or others[len(others) // 2])))
    console.print()
    _print_labeled_lines(lines, console)
    show_mlflow_links(findings.mlflow, console)


def show_mlflow_links(logged: Logged | None, console: Console) -> None:
    """Print the command and the links that open the runs of `logged`, if the store has them."""
    if logged and logged.run_id:
        links = [("  runs", logged.link()), ("  compare", logged.compare_link())]
        _print_labeled_lines([("MLflow", commands.mlflow_ui(logged)), *links], console)


def _print_labeled_lines(lines: list[tuple[str, str]], console: Console) -> None:
    console.print("\n".join(f"{label:<12}{text}" for label, text in lines if text))


def show_status(path: Path, console: Console) -> None:
    folder = RunFolder(path)
    manifest = folder.manifest()
    folder.refresh()
    findings = current_findings(folder)
    # The driver adds the MLflow store to the findings last of all.
    has_results = findings and findings.mlflow and paths.exists(path / SUMMARY)
    done = has_results and len(folder.trials) >= manifest.trials
    state = "running" if files.in_use(path) else "finished" if done else "stopped; the same command resumes it"
    console.print(f"{manifest.space['name']}: {len(folder.trials):,} of {manifest.trials:,} trials, {state}.")
    if folder.damaged:
        console.print(f"Damaged, and trained again on resuming: {', '.join(file.name for file in folder.damaged)}.")
    if findings and has_results:
        show_findings(findings, path, console)
    elif folder.trials:
        console.print(f"{wording.counts(folder.counts())}.")
        console.print(_best_so_far(folder, manifest))


def _headers(yardstick: Yardstick) -> list[str]:
    return ["cost"] + ["accuracy"] * yardstick.has_accuracy + ["error cost"] * yardstick.has_error_cost


def _cells(measure: Measure, yardstick: Yardstick) -> list[str]:
    accuracy, error_cost = figures.percent(measure.accuracy), figures.number(measure.loss, 3)
    return (
        [figures.number(measure.cost)] + [accuracy] * yardstick.has_accuracy + [error_cost] * yardstick.has_error_cost
    )


def _routers(findings: Findings) -> Table:
    table = terminal.table("router, on the test rows", "budget", *_headers(findings.yardstick))
    table.add_column("who answers", overflow="fold")
    for point in findings.points:
        picked = point == findings.pick
        name = wording.title(findings, point) + (" (pick)" if picked else "")
        cells = _cells(point.test, findings.yardstick)
        table.add_row(
            name, figures.budget(point.budget), *cells, _who(findings, point), style="bold" if picked else None
        )
    return table


def _answerers(findings: Findings, point: PointResult) -> list[str]:
    """With no space before a % sign, since a table's cell would wrap there."""
    return [
        f"{one.name} {one.share:.0%}" + (f" (asked {one.asked:.0%})" if one.asked else "")
        for one in wording.answerers(findings, point)
    ]


def _who(findings: Findings, point: PointResult) -> str:
    parts = _answerers(findings, point)
    fitting = max(1, sum(length <= ROOM_FOR_NAMES for length in accumulate(len(part) + 2 for part in parts)))
    return ", ".join(parts if fitting >= len(parts) else [*parts[:fitting], f"{len(parts) - fitting} more"])


def _all_of_the_picks(findings: Findings) -> str:
    whole = ", ".join(_answerers(findings, findings.pick))
    return "" if whole == _who(findings, findings.pick) else f"Under the pick, these answer: {whole}."


def _repeats(findings: Findings) -> Table:
    scale = Scale(findings.yardstick)
    table = terminal.table("setting, on the test rows", "seeds", scale.name, "deferred, %")
    for row in findings.replicates:
        ratio = f"{100 * row.ratio.mean:.2f} ± {100 * row.ratio.deviation:.2f}"
        table.add_row(wording.parameters(row.setting), str(row.seeds), scale.spread(row.accuracy), ratio)
    if findings.replicates:
        table.add_row(
            wording.title(findings, findings.models[0]), "", scale.value(1 - findings.models[0].test.loss, 2), ""
        )
    return table


def _subgroups(findings: Findings) -> Table:
    table = terminal.table("the pick, by subgroup", "test rows", Scale(findings.yardstick).name, "sent to an expert")
    for own in findings.subgroups:
        quality = (
            figures.with_margin(own.loss)
            if findings.yardstick.has_error_cost
            else figures.share_with_margin(own.accuracy)
        )
        table.add_row(f"{own.column}: {own.value}", f"{own.rows:,}", quality, figures.share_with_margin(own.deferred))
    return table


def _classes(findings: Findings) -> str:
    """The class that the pick finds least often. The report has them all."""
    worst = min((own for own in findings.pick.classes if own.rows), key=lambda own: own.recall or 0, default=None)
    if worst is None:
        return ""
    precision = "" if worst.precision is None else f" and a precision of {figures.percent(worst.precision)}"
    return f'Its weakest class is "{worst.name}", with a recall of {figures.percent(worst.recall)}{precision}.'


def _best_so_far(folder: RunFolder, manifest: Manifest) -> Table:
    complete = [trial for trial in folder.in_order() if trial.state == "complete"]
    best = {
        min(complete, key=lambda t: t.validation.deferral_loss(price)).number for price in manifest.ladder if complete
    }
    table = terminal.table("best so far, on validation", *_headers(manifest.yardstick), "deferred")
    for trial in sorted((folder.trials[number] for number in best), key=lambda trial: trial.validation.cost):
        measure = trial.validation
        table.add_row(f"trial {trial.number}", *_cells(measure, manifest.yardstick), figures.percent(measure.ratio, 0))
    return table
