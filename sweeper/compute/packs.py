"""Ray Tune runs the packs: one Tune trial each, on workers that are used again and write nothing."""

import logging
import math
import tempfile
import time
import traceback
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.search import Searcher

from sweeper.compute.connection import RETRIES, session_folder
from sweeper.compute.resources import Grant, NodeWatch
from sweeper.compute.worker import train_pack
from sweeper.environment import variables
from sweeper.errors import SweepError, first_line
from sweeper.search.packs import PackPlan, PackResult
from trainers.data import RouterData

if TYPE_CHECKING:
    from sweeper.search.waves import Waves
    from trainers.tensors import DeviceData

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 2
# A worker with no pack asks again after this share of the time that it has waited, within these many seconds.
WAITING_SHARE, SHORTEST_WAIT, LONGEST_WAIT = 0.1, 0.02, 1.0
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # The run folder is the record; Tune's snapshots are never read.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class Listeners:
    # Gets trials that have ended.
    record: Callable[[PackResult], None]
    # Gets how many trials' worth of work is under way.
    progress: Callable[[float], None]
    say: Callable[[str], None]


class Envelope:
    """A wrapper for plans and results.

    Tune copies, flattens and keeps all that passes through it. It does none of that to what is in here.
    """

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, memo: Any) -> Envelope:
        return self

    def take(self) -> Any:
        content, self.content = self.content, None
        return content


class PackTrainable(tune.Trainable):
    """Trains the plan in its config. With none, it only waits: Tune would end a worker that has no trial."""

    _work: Iterator[float | PackResult] | None

    def setup(self, config: dict[str, Any], **given: Any) -> None:
        self._rows: RouterData = given["data"]
        self._granted: Grant = given["granted"]
        self._notices: set[str] = set()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Tune sends the config back with every report, so the plan is taken out of it.
        self._plan, self._work, self._since = new_config["plan"].take(), None, time.monotonic()
        return True

    @cached_property
    def _data(self) -> DeviceData:
        device = self._granted.claim(self._notices.add)

        from trainers.tensors import DeviceData

        return DeviceData(self._rows, device)

    def step(self) -> dict[str, Any]:
        """The result comes a step before the end. By then the planner has a next trial for this worker, so Tune
        keeps it. An exception is reported, not raised, since a retry would only repeat it.
        """
        if self._plan is None:
            time.sleep(min(max(WAITING_SHARE * (time.monotonic() - self._since), SHORTEST_WAIT), LONGEST_WAIT))
            return {"waiting": True}
        try:
            self._work = self._work or train_pack(self._data, self._plan)
            deadline = time.monotonic() + SECONDS_BETWEEN_REPORTS
            for latest in self._work:
                if isinstance(latest, PackResult):
                    latest.take(PackResult(nodes={ray.util.get_node_ip_address()}, notices=self._notices))
                    return {"result": Envelope(latest)}
                if time.monotonic() > deadline:
                    return {"worked": latest}
        except Exception as error:
            return {"failure": f"{type(error).__name__}: {first_line(error)}", "traceback": traceback.format_exc()}
        return {"done": True}


class _Planner(Searcher):
    """Hands Tune the packs and takes their results.

    A callback could take them too, but given any callback Tune imports MLflow, and with it MLflow's telemetry.
    """

    def __init__(self, waves: Waves, timeout: float | None, listeners: Listeners, watch: NodeWatch) -> None:
        super().__init__()
        self._waves, self._timeout, self._listeners, self._watch = waves, timeout, listeners, watch
        self._out: dict[str, Envelope] = {}  # The plans whose results have not come, by Tune's trial.
        self._worked: dict[str, float] = {}  # An entry for each trial that has been heard from.
        self._next: deque[PackPlan] = deque()
        self._losses: Counter[tuple[int, int]] = Counter()
        self._said: set[str] = set()
        # Tune's trials that have no worker yet, and those whose worker is about to be free.
        self._pending: set[str] = set()
        self._ending: set[str] = set()
        self._deadline, self._has_recorded = math.inf, False
        self.failure: SweepError | None = None

    @property
    def gave_up(self) -> bool:
        return max(self._losses.values(), default=0) > RETRIES

    def is_over(self) -> bool:
        self.failure = self.failure or self._watch.check()
        # Stopping before anything is recorded would lose all the work, however often the sweep were run.
        timed_out = self._has_recorded and time.monotonic() > self._deadline
        stopped = self.failure is not None or self.gave_up or timed_out
        return stopped or not (self._out or self._has_pack())

    def may_stop_waiting(self, trial_id: str) -> bool:
        """Whether a pack is in line for a worker, and no other worker is about to take it."""
        in_line = len(self._pending & self._out.keys())
        if in_line > len(self._ending):
            self._ending.add(trial_id)
        return trial_id in self._ending

    def suggest(self, trial_id: str) -> Any:
        if self.is_over():
            return Searcher.FINISHED
        if self._has_pack():
            self._out[trial_id] = Envelope(self._next.popleft())
        elif len(self._ending) <= len(self._pending):
            return None
        self._pending.add(trial_id)
        return {"plan": self._out.get(trial_id, Envelope(None))}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        # The timeout runs from the first word of a worker, so that it is not spent waiting for one.
        self._deadline = min(self._deadline, time.monotonic() + (self._timeout or math.inf))
        self._pending.discard(trial_id)
        self._worked[trial_id] = result.get("worked", 0)
        if "failure" in result:
            logger.debug("A worker on %s failed:\n%s", result.get("node_ip"), result["traceback"].rstrip())
            self.failure = SweepError(f"Training failed: {result['failure']}. Finished trials are kept.")
        elif "result" in result:
            self._ending.add(trial_id)
            self._take(self._out.pop(trial_id).take(), result["result"].take())
        if "waiting" not in result:
            self._listeners.progress(sum(self._worked.values()) + self._waves.under_way())

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """A pack that ended with no result is handed out again. Tune's own retries miss a worker lost between packs."""
        self._worked.pop(trial_id, None)
        self._pending.discard(trial_id)
        self._ending.discard(trial_id)
        if envelope := self._out.pop(trial_id, None):
            self._next.append(plan := envelope.take())
            self._losses[plan.trials[0].number, plan.rungs[-1]] += 1

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher into snapshots."""
        return {}

    def _has_pack(self) -> bool:
        if not self._next and (plan := self._waves.next_pack()):
            self._next.append(plan)
        return bool(self._next)

    def _take(self, plan: PackPlan, result: PackResult) -> None:
        for notice in sorted(result.notices - self._said):
            self._listeners.say(notice)
        self._said |= result.notices
        try:
            logger.debug("Round %d: trained %d trials to epoch %d.", plan.wave, len(plan.trials), plan.rungs[-1])
            if ended := self._waves.tell(plan, result):
                self._listeners.record(ended)
                self._has_recorded = True
        except SweepError as failure:
            self.failure = failure


class _Stopper(tune.Stopper):
    def __init__(self, planner: _Planner) -> None:
        self._planner = planner

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return "waiting" in result and self._planner.may_stop_waiting(trial_id)

    def stop_all(self) -> bool:
        return self._planner.is_over()


def run_packs(
    waves: Waves, data: RouterData, granted: Grant, most_at_once: int, timeout: float | None, listeners: Listeners
) -> None:
    """Trains every pack of `waves` on Ray Tune."""
    planner = _Planner(waves, timeout, listeners, NodeWatch(granted, listeners.say))
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    trainable = tune.with_parameters(PackTrainable, data=data, granted=granted)
    with (
        tempfile.TemporaryDirectory(prefix="tune-", dir=session_folder()) as scratch,
        variables(**SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(most_at_once)),
        warnings.catch_warnings(action="ignore"),
    ):
        finished = tune.Tuner(
            tune.with_resources(trainable, {"cpu": granted.cpus, "gpu": granted.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=planner,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(scratch).name,
                storage_path=scratch,
                stop=_Stopper(planner),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        for error in finished.errors:
            logger.debug("A worker was lost:\n%s", error)
        if planner.gave_up:
            cause = (str(finished.errors[-1]).strip().splitlines() or [""])[-1] if finished.errors else "no cause given"
            raise SweepError(f"A pack lost its worker {RETRIES + 1} times ({cause[:300]}). Finished trials are kept.")
    if planner.failure:
        raise planner.failure
