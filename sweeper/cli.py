"""The `sweep` command. Each subcommand imports its own work, so that none pays for another's."""

import gc
import io
import logging
import math
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import sweeper
from sweeper.diagnostics import log_to_console
from sweeper.environment import collect_rarely, limit_blas_threads, rest_when_idle, run_as_batch_job
from sweeper.errors import BadInput, SweepError, listed, quoted
from sweeper.plain_output import print_line

SECONDS_TO_TIDY = 8
PATH = click.Path(path_type=Path)
POSITIVE = click.FloatRange(0, 1e6, min_open=True)
type Command = Callable[..., None]


def _options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


running = _options(
    click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the file."),
    click.option("--cluster", type=PATH, metavar="FILE", help="Run on the cluster that `ray up FILE` started."),
    click.option("--address", metavar="HOST:PORT", help="Run on this Ray cluster. Also read from RAY_ADDRESS."),
)
aiming = _options(
    click.option("--budget", type=float, help="The most accurate router within this cost per row."),
    click.option("--accuracy", type=float, help="The cheapest router with this accuracy, from 0 to 1."),
    click.option("--error-cost", type=float, help="The cheapest router whose errors cost at most this much per row."),
    click.option("--error-price", type=float, help="The best router if one error costs this much."),
    click.option(
        "--confidence", type=float, help="The chance that the goal holds on new rows. 0.5 is the best estimate."
    ),
    click.option("--baseline", metavar="NAME", help="A family: alone, mix, confidence, correctness or two_stage."),
)
unavailable_option = click.option("--unavailable", multiple=True, metavar="MODEL", help="Send no row to this model.")


@click.group(
    invoke_without_command=True, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.option("--space", type=PATH, metavar="FILE", help="The space file, such as costs.yaml.")
@click.option("--out", type=PATH, metavar="DIR", help="The run folder, to start or resume. Default: runs/<name>.")
@running
@click.option("--dry-run", is_flag=True, help="Check the space file and the table, and say what would run.")
@click.version_option(sweeper.__version__)
@click.pass_context
def sweep(context: click.Context, /, space: Path | None, out: Path | None, **options: Any) -> None:
    """Learn which input should go to which expert, and at what cost.

    Start with `sweep init`, then `sweep --space costs.yaml`.
    """
    if context.invoked_subcommand:
        if space or out or any(options.values()):
            raise BadInput(f"Put the options after the word {context.invoked_subcommand}.")
    elif space is None:
        raise BadInput("--space FILE is required. `sweep init` writes one to start from.")
    else:
        run_as_batch_job()
        sweeper.run(space, out, **options)


@sweep.command()
@click.argument("table", required=False)
@click.option("--out", type=PATH, default="costs.yaml", metavar="FILE", help="Default: costs.yaml.")
def init(table: str | None, out: Path) -> None:
    """Write costs.yaml for TABLE, or for the packaged example."""
    from sweeper.onboarding.init import write_space

    print_line(write_space(table, out))


@sweep.command()
@click.option("--models", type=PATH, required=True, metavar="FILE", help="The models file.")
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Gets outputs.parquet and costs.yaml.")
@running
def precompute(models: Path, out: Path, overrides: list[str], cluster: Path | None, address: str | None) -> None:
    """Train or load image models, and write their outputs as a table."""
    from sweeper.config.models import load_models

    spec = load_models(models, overrides)

    from sweeper import terminal
    from sweeper.compute.target import choose_target
    from sweeper.precompute import run

    run.precompute(spec, models, out, choose_target(address, cluster), terminal.console())


@sweep.command()
@click.argument("folder", type=PATH)
def status(folder: Path) -> None:
    """Show how far the sweep in FOLDER has come."""
    from sweeper import terminal
    from sweeper.report.screen import show_status

    show_status(folder, terminal.console())


@sweep.command()
@click.argument("folder", type=PATH)
def report(folder: Path) -> None:
    """Write FOLDER/report.html."""
    from sweeper.report.on_demand import report_on

    print_line(f"Wrote {report_on(folder)}.")


@sweep.command()
@click.argument("folder", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FOLDER", help="A new folder, or an earlier export.")
@aiming
@unavailable_option
def export(folder: Path, out: Path, unavailable: list[str], **goal: Any) -> None:
    """Write a self-contained router."""
    from sweeper.report.promises import describe_expectation
    from sweeper.report.wording import stored_pick
    from sweeper.routing.folder import export_router, load_stored_router
    from sweeper.routing.retirement import retire_models

    stored = retire_models(load_stored_router(folder).with_goal(**goal), unavailable)
    description = stored_pick(stored)
    expected = stored.pick.expected
    keeps_goal = stored.keeps_goal
    if stored.unavailable:
        router = sweeper.Router(stored)
        description = f"a router without {listed(stored.unavailable)}"
        expected = expected._replace(cost=router.cost, accuracy=router.accuracy or 0, loss=router.error_cost or 0)
        keeps_goal = router.keeps_goal
    export_router(stored, out)
    print_line(f"Wrote {out}: {description}. {describe_expectation(stored, expected)}")
    _warn_of_goal(keeps_goal, folder, goal)


@sweep.command()
@click.argument("folder", type=PATH)
@click.argument("table")
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A .parquet, .csv, .tsv, .jsonl or .json file.")
@aiming
@unavailable_option
@click.option("--capacity", multiple=True, metavar="MODEL=ROWS", help="Send at most so many rows to this model.")
def route(folder: Path, table: str, out: Path, unavailable: list[str], capacity: list[str], **goal: Any) -> None:
    """Add a route column to TABLE, with a run folder or an exported router."""
    caps = _pairs(capacity, "--capacity", "MODEL=ROWS, such as ana=40", lambda rows: rows.isdecimal())
    router = sweeper.load_router(folder, **goal)

    from sweeper.routing.table_file import route_file

    counts = route_file(
        router, table, out, unavailable, folder, {name: int(rows) for name, rows in caps.items()} or None
    )
    shares = ", ".join(f"{count / counts.total():.1%} to {name}" for name, count in counts.most_common())
    print_line(f"Wrote {out}: {counts.total():,} rows, {shares}.")
    _warn_of_goal(router.keeps_goal_without(unavailable), folder, goal)


@sweep.command()
@click.argument("folder", type=PATH)
@click.option("--upstream", required=True, metavar="URL", help="The server that has the models.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@aiming
@unavailable_option
@click.option("--name", "names", multiple=True, metavar="MODEL=NAME", help="What the upstream calls this model.")
@click.option(
    "--price", "prices", multiple=True, metavar="MODEL=INPUT,OUTPUT", help="Its rates per token, in the table's unit."
)
@click.option(
    "--budget-control",
    type=click.Choice(["on", "off"]),
    default="on",
    show_default=True,
    help="Choose cheaper models while spend is over the budget.",
)
@click.option("--prompt", metavar="COLUMN", help="The feature that the messages fill, if several could.")
@click.option("--timeout", type=POSITIVE, default=120, show_default=True, help="Seconds until a stream's first token.")
@click.option("--max-mb", type=POSITIVE, default=32, show_default=True, help="The largest request, in megabytes.")
def serve(
    folder: Path,
    upstream: str,
    host: str,
    port: int,
    unavailable: list[str],
    names: list[str],
    prices: list[str],
    budget_control: str,
    prompt: str | None,
    timeout: float,
    max_mb: float,
    **goal: Any,
) -> None:
    """Serve OpenAI's API, choosing the model for each request that asks for "auto"."""
    limit_blas_threads()

    from sweeper.serving.settings import ServerSettings, build_listen_url, parse_token_rates, parse_upstream_url

    if not math.isfinite(timeout + max_mb):
        raise BadInput("--timeout and --max-mb must be finite numbers.")
    price_form = "MODEL=INPUT,OUTPUT, with two rates per token from 0 up, such as large=0.0000025,0.00001"
    rate_texts = _pairs(prices, "--price", price_form, lambda text: parse_token_rates(text) is not None)
    settings = ServerSettings(
        upstream_url=parse_upstream_url(upstream),
        listen_url=build_listen_url(host, port),
        stream_timeout=timeout,
        max_request_bytes=math.ceil(max_mb * 1e6),
        goal=goal,
        unavailable=unavailable,
        upstream_names=_pairs(names, "--name", "MODEL=NAME, such as large=gpt-4o", bool),
        token_rates={model: rates for model, text in rate_texts.items() if (rates := parse_token_rates(text))},
        prompt_column=prompt,
        controls_budget=budget_control == "on",
    )

    from sweeper.serving.server import ProxyServer, run_server

    log_to_console(logging.INFO, "sweeper.serving")
    server = ProxyServer(folder, settings)
    _warn_of_goal(server.loader.deployment.default_router.keeps_goal, folder, goal)
    run_server(server, lambda: print_line(server.format_greeting()))


def _enable_debug_logging(context: click.Context, option: click.Parameter, is_verbose: bool) -> None:
    """Handle `--verbose`: if `is_verbose`, print debug records to standard error."""
    if is_verbose:
        log_to_console(logging.DEBUG)


for _command in (sweep, *sweep.commands.values()):
    click.option(
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=_enable_debug_logging,
        help="Print diagnostics and full tracebacks to standard error.",
    )(_command)


def _pairs(given: list[str], option: str, form: str, fits: Callable[[str], bool]) -> dict[str, str]:
    """Options that are written NAME=VALUE."""
    pairs = {}
    for text in given:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name or not fits(value):
            raise BadInput(f"{option}: write {quoted(text)} as {form}.")
        pairs[name] = value
    return pairs


def _warn_of_goal(keeps_goal: bool, directory: Path, goal: dict[str, Any]) -> None:
    """Unless `keeps_goal`, print why the router in `directory` does not keep `goal`."""
    if not keeps_goal:
        from sweeper.report.promises import describe_goal_problem
        from sweeper.routing.folder import load_stored_router

        print_line(describe_goal_problem(load_stored_router(directory).with_goal(**goal)))


class _Interrupter:
    """Treats SIGTERM as Ctrl-C. Ignores a second signal for a while, so that it does not cut the tidying short."""

    def __init__(self) -> None:
        self.last: float | None = None

    def __call__(self, *signal_and_frame: object) -> None:
        if self.last is None or time.monotonic() > self.last + SECONDS_TO_TIDY:
            self.last = time.monotonic()
            raise KeyboardInterrupt


def main() -> None:
    interrupter = _Interrupter()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupter)
    collect_rarely()
    rest_when_idle()
    code = 0
    try:
        sweep(prog_name="sweep", standalone_mode=False)
    except click.ClickException as error:
        error.show(usage_message := io.StringIO())
        print_line(usage_message.getvalue().rstrip(), err=True)
        code = error.exit_code
    except BaseException as error:
        if interrupter.last is not None:  # A library may have wrapped the interruption in an error of its own.
            print_line("Stopped. Finished work is kept, and the same command carries on.", err=True)
            code = 130
        elif isinstance(error, SweepError | OSError):
            logging.getLogger(__name__).debug("The command failed.", exc_info=True)
            print_line(str(error), err=True)
            code = 2 if isinstance(error, BadInput) else 1
        elif isinstance(error, ModuleNotFoundError):
            remedy = "The light install only exports, routes and serves. For the rest, run `pip install .` in a clone."
            print_line(f"This needs {error.name}, which is not installed. {remedy}", err=True)
            code = 1
        else:
            raise
    gc.freeze()  # Spares the exit a last collection over all that was imported.
    sys.exit(code)
