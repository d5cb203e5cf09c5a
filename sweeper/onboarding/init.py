"""Writing a first space file, for the packaged example or for a table."""

import os
from importlib.resources import files as packaged
from pathlib import Path, PurePosixPath

from sweeper import files
from sweeper.errors import BadInput
from sweeper.paths import exists

EXAMPLE_TABLE = "fashion-mnist.parquet"


def write_space(table: str | None, out: Path) -> str:
    """Returns what to tell the user."""
    if exists(out):
        raise BadInput(f"{out}: already exists. Move it, or give another --out.")
    from sweeper import terminal

    run = terminal.command("sweep", "--space", out)
    if table is None:
        example, copy = packaged("sweeper") / "example", out.parent / EXAMPLE_TABLE
        content = (example / EXAMPLE_TABLE).read_bytes()
        if copy.exists() and copy.read_bytes() != content:
            raise BadInput(f"{copy}: already exists, and is not the example's table. Move it.")
        files.write(copy, content)
        files.write(out, (example / "costs.yaml").read_bytes())
        return f"Wrote {out} and its table {copy}. Next: {run}"

    from sweeper.config.template import render
    from sweeper.onboarding.dry_run import run_checks
    from sweeper.onboarding.guess import infer_draft
    from sweeper.onboarding.messages import describe_next_steps, describe_results

    draft = infer_draft(table, str(out))
    results = {scenario: run_checks(draft, scenario) for scenario in draft.list_scenarios()}
    notes = describe_results(draft, results)
    location = table if "://" in table or Path(table).is_absolute() else os.path.relpath(table, out.parent)
    name = PurePosixPath(table).name.partition(".")[0]
    files.write(out, render(name, {"table": location} | draft.data, draft.models[0], draft.models[1:], notes))
    next_steps = describe_next_steps(draft, list(results.values()))
    return "\n".join([f"Wrote {out}.", *(f"  {note}" for note in notes), f"{next_steps}: {run}"])
