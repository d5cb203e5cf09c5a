"""What was read, as a dry run and the start of a sweep show it."""

from rich.console import Console

from sweeper import terminal
from sweeper.dataset.overview import Overview
from sweeper.report import figures, wording


def show_overview(overview: Overview, console: Console) -> None:
    rows = {
        name: {
            "accuracy": figures.percent(model.accuracy),
            "error cost": "" if model.error_cost is None else figures.number(model.error_cost, 3),
            "answered": figures.percent(model.answered),
            "mean price": figures.number(model.price),
        }
        for name, model in overview.models.items()
    }
    headers = [header for header, cell in next(iter(rows.values())).items() if cell]
    table = terminal.table("model, on all rows", *headers)
    for name, cells in rows.items():
        table.add_row(name, *(cells[header] for header in headers))
    console.print(table)
    console.print(wording.features(overview.features))
