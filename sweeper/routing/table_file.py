"""`sweep route`: a table file in, and the same table with its routes out."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from sweeper.errors import BadInput, quoted
from sweeper.routing import destination, output_formats
from sweeper.routing.router import Router
from sweeper.table.source import Source, open_table


def route_file(
    router: Router,
    location: str,
    out: Path,
    unavailable: Collection[str],
    router_folder: Path | None = None,
    capacity: Mapping[str, int] | None = None,
) -> Counter[str]:
    """Returns how many rows each model got. A router that needs the experts' answers adds all that `replay` gives.

    `router_folder` is where the router came from, and leads to the sweep's own table, which `out` must not touch.
    """
    initial_state = destination.require_free(out, location, router_folder)
    # Version 1 skips no line, so the output has a row for each row of the input.
    source = open_table(location, router.columns, find_split=False, reader_version=1)
    table = source.table()
    played = router.replay(Source(source.name, table), unavailable, capacity)
    added = ["route", "asked"] if router.needs_answers or "label" in played.column_names else ["route"]
    if "label" in played.column_names:  # A log often has the true labels under the plain name.
        added.append("combined_label" if source.has("label") else "label")
    for name in added:
        if source.has(name):
            raise BadInput(f"{source.name}: already has a column {quoted(name)}. Rename it, so that it is not lost.")
    with destination.replace_output(out, initial_state) as draft:
        output_formats.write(draft, out, source, table, played.select(range(len(added))).rename_columns(added))
    return Counter({entry["values"]: entry["counts"] for entry in played["route"].value_counts().to_pylist()})
