"""Which pack comes next.

Trials are asked in waves. A wave knows the results of all waves up to `LAG` before it, and nothing of later ones. All
of a wave trains to a rung and is pruned there as a whole, and its survivors are then packed afresh. So neither the
cluster's size nor the order in which packs finish changes anything.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sweeper.search.config import TrialConfig
from sweeper.search.packs import PackPlan, PackResult
from sweeper.search.pruner import WavePruning, rivals
from sweeper.search.sampler import Sampler
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial, group_by_answer, rung_epochs
from trainers.members import Member, PackShape, Progress

LAG = 2
# Gets a shape and a number of epochs to train, and returns the most trials that should share a pack.
type PackSize = Callable[[PackShape, int], int]


@dataclass
class _Wave:
    # By `space.answer`. It is empty without pruning.
    pruning: dict[str, WavePruning]
    rung: int = 0
    # The packs that are waiting for a worker, and how many of the rung's have not come back.
    ready: list[PackPlan] = field(default_factory=list)
    unfinished: int = 0
    # What has come back from this rung, and the trials that have ended at any.
    back: PackResult = field(default_factory=PackResult)
    ended: PackResult = field(default_factory=PackResult)


class Waves:
    """Hands out packs and takes their results. `ends` gives the number after each wave's last trial."""

    def __init__(
        self,
        space: SearchSpace,
        ends: Sequence[int],
        grid: Sequence[TrialConfig] | None,
        surrogates: Mapping[str, Callable[..., Any]],
        finished: Iterable[Trial],
        pack_size: PackSize,
    ) -> None:
        self._space, self._bounds, self._grid, self._surrogates = space, [0, *ends], grid, surrogates
        self._search, self._pack_size, self._sampler = space.spec.search, pack_size, Sampler(space)
        self._finished = {trial.number: trial for trial in finished}
        self._waves: dict[int, _Wave] = {}  # Those in training, by number.
        self._asked = 0

    def next_pack(self) -> PackPlan | None:
        """None while all that is left waits for results, and at the end. The earliest wave goes first."""
        while not any(wave.ready for wave in self._waves.values()) and self._begin_wave():
            pass
        return next((wave.ready.pop(0) for wave in self._waves.values() if wave.ready), None)

    def under_way(self) -> float:
        """How many trials have ended, but are not yet to be recorded."""
        return sum(len(wave.ended.trials) for wave in self._waves.values())

    def tell(self, plan: PackPlan, result: PackResult) -> PackResult | None:
        """Returns trials that are now to be recorded. With pruning, that is a whole wave at once."""
        wave = self._waves[plan.wave]
        wave.unfinished -= 1
        if wave.pruning:
            wave.back.take(result)
            if not wave.unfinished:
                self._pass_rung(plan.wave)
            if wave.unfinished:
                return None
            result = wave.ended
        if not wave.unfinished:
            del self._waves[plan.wave]
        result.trials.sort(key=lambda trial: trial.number)
        self._finished |= {trial.number: trial for trial in result.trials}
        return result

    def _begin_wave(self) -> bool:
        """Returns False if the next wave must wait for results, or there is none."""
        number = self._asked
        if number + 1 == len(self._bounds):
            return False
        numbers = [n for n in range(*self._bounds[number : number + 2]) if n not in self._finished]
        known = range(self._bounds[max(0, number + 1 - LAG)] if self._search.learns and numbers else 0)
        if not all(earlier in self._finished for earlier in reversed(known)):
            return False
        self._asked += 1
        if numbers:
            history = [self._finished[earlier] for earlier in known]
            if self._grid is None:
                trials = self._sampler.propose(numbers, history)
            else:
                trials = [Trial(n, 0, {}, self._grid[n]) for n in numbers]
            ladder = self._space.ladder
            groups = group_by_answer(history)
            answers = self._space.spec.space.answer if self._search.prune else ()
            pruning = {answer: WavePruning(ladder, rivals(groups.get(answer, []), ladder)) for answer in answers}
            self._waves[number] = _Wave(pruning)
            self._pack(number, trials, {})
        return True

    def _pass_rung(self, number: int) -> None:
        wave = self._waves[number]
        back, wave.back = wave.back, PackResult()
        trials = sorted(back.trials, key=lambda trial: trial.number)
        running = [trial for trial in trials if trial.number in back.progress]
        for answer, group in group_by_answer(running).items():
            for trial in wave.pruning[answer].losers(wave.rung, group):
                trial.state = "pruned"
                del back.progress[trial.number]
        wave.ended.take(replace(back, trials=[t for t in trials if t.number not in back.progress], progress={}))
        wave.rung += 1
        self._pack(number, [trial for trial in running if trial.number in back.progress], back.progress)

    def _pack(self, number: int, trials: Sequence[Trial], progress: Mapping[int, Progress]) -> None:
        """Deals `trials` into as few packs as their shapes allow, of even sizes."""
        wave, alike = self._waves[number], dict[PackShape, list[Trial]]()
        for trial in trials:
            alike.setdefault(self._space.shape(trial.config), []).append(trial)
        for shape, group in alike.items():
            rungs = rung_epochs(shape.epochs)
            rungs = rungs[wave.rung : wave.rung + 1] if wave.pruning else rungs
            packs = -(-len(group) // self._pack_size(shape, rungs[-1] - group[0].epochs_trained))
            for packed in (group[first::packs] for first in range(packs)):
                so_far = [progress[trial.number] for trial in packed if progress]
                wave.ready.append(PackPlan(number, packed, shape, list(map(self._member, packed)), rungs, so_far))
        wave.unfinished = len(wave.ready)

    def _member(self, trial: Trial) -> Member:
        member = self._space.member(trial.config)
        return replace(member, surrogate=self._surrogates.get(trial.config.surrogate, member.surrogate))
