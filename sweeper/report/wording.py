"""Phrases that the last screen and the report share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sweeper.report import figures
from sweeper.report.figures import Scale
from sweeper.results.findings import Findings, PointResult, Prospect
from sweeper.routing.points import ALONE, MIX
from sweeper.routing.policy import SingleModel, TrialRouter
from sweeper.search.config import Parameter
from sweeper.search.trial import TrialState
from trainers.data import SplitSizes

if TYPE_CHECKING:
    from sweeper.routing.stored import StoredRouter

# A model that gets less of the rows than this is not named among those who answer.
LEAST_SHARE = 0.005
PROSPECTS = {"answer": "Combining the answers in hand", "max_calls": "Paying for a second expert on some rows"}


class Answerer(NamedTuple):
    """A model's part in a router, on the test rows."""

    number: int
    name: str
    share: float
    accuracy: float | None
    # Where a chain asks it on more rows than it has the last word on.
    asked: float | None


def answerers(findings: Findings, point: PointResult) -> list[Answerer]:
    """Those who answer or are asked on enough rows to name, the busiest first."""
    found = []
    for number, (name, part) in enumerate(zip(findings.names, point.shares, strict=False)):
        asked = point.test.ratios[number - 1] if number else 0.0
        if max(part.share, asked) >= LEAST_SHARE:
            found.append(
                Answerer(number, name, part.share, part.accuracy, asked if asked > part.share + LEAST_SHARE else None)
            )
    return sorted(found, key=lambda answerer: -answerer.share)


def joined(parts: Sequence[str]) -> str:
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)


def title(findings: Findings, point: PointResult) -> str:
    """What a table calls a point."""
    if point.family in (ALONE, MIX):
        names = " or ".join(part.model or "" for part in point.parts)
        names = names if all(part.model for part in point.parts) else "random spread"
        if point.combines:
            return f"{names}, combined"
        return names if point.model is None else f"{names} alone"
    trials = dict.fromkeys(part.trial for part in point.parts if part.trial is not None)
    if trials:
        return f"trial{'s' * (len(trials) > 1)} {' and '.join(map(str, trials))}"
    return findings.family(point.family).title.lower()


def phrase(findings: Findings, point: PointResult) -> str:
    """What a sentence calls a point."""
    if point.model is not None:
        return title(findings, point)
    if point.trial is not None:
        what = title(findings, point)
    elif point.family not in (ALONE, MIX):
        what = findings.family(point.family).phrase
    else:
        what = _blind_phrase([part.model for part in point.parts])
    return f"{what} with combined answers" if point.combines else what


def simple_choice(findings: Findings) -> str:
    """What gives the pick's cost with no router."""
    near = findings.verdict.nearest_models or ([] if findings.has_workloads else [findings.verdict.best_model])
    return f"{near[0]} alone" if len(near) == 1 else _blind_phrase(near or [None])


def settings(point: PointResult) -> str:
    """What sets a trial apart, in a few words."""
    config = point.config
    if config is None:
        return "combined answers" if point.combines and point.family != MIX else ""
    applies = {
        f"{config.surrogate} loss": True,
        f"up to {config.max_calls} calls": config.max_calls > 1,
        "combined answers": point.combines,
        config.router: config.router != "mlp",
    }
    return ", ".join(words for words, wanted in applies.items() if wanted)


def goal(findings: Findings) -> str:
    """How the pick was chosen."""
    wanted, missed = findings.goal, findings.goal_missed
    chance = f"with a chance of {100 * wanted.confidence:g} %" if wanted.confidence > 0.5 else "at the best estimate"
    if wanted.budget is not None:
        aim = f"keeps a budget of {figures.budget(wanted.budget)} per row {chance}"
        return (
            f"No router {aim}, so the pick is the cheapest." if missed else f"The pick is the best router that {aim}."
        )
    if wanted.error_price is not None:
        return f"The pick has the least expected loss at an error price of {figures.budget(wanted.error_price)}."
    if wanted.accuracy is not None or wanted.error_cost is not None:
        level = (
            f"an accuracy of {figures.percent(wanted.accuracy)}"
            if wanted.error_cost is None
            else f"an error cost of {figures.budget(wanted.error_cost)}"
        )
        aim = f"reaches {level} {chance}"
        return (
            f"No router {aim}, so the pick is the best." if missed else f"The pick is the cheapest router that {aim}."
        )
    if findings.best_is_unknown:
        return "The log cannot tell how good the best single model is, so the pick is the best router at any cost."
    reference = "best random spread within the workloads" if findings.has_workloads else "best single model"
    yardstick = findings.yardstick
    gap = Scale(yardstick).gain(yardstick.allowed_gap) if yardstick.has_error_cost else "one point"
    if missed:
        return f"No router is shown to do as well as the {reference}, so the pick is the best."
    at_worst = (
        f", and {chance} is at most {gap} behind it"
        if wanted.confidence > 0.5 and not findings.verdict.uncertain_models
        else ""
    )
    return f"The pick is the cheapest router that is expected to do as well as the {reference}{at_worst}."


def name_test_rows(is_split_by_time: bool) -> str:
    """Return the subject of a sentence about the test rows."""
    return "The latest rows" if is_split_by_time else "The test rows"


def describe_miss(findings: Findings) -> str:
    """Return a clause that gives the pick's test metric beside the goal."""
    target, verdict, scale = findings.goal, findings.verdict, Scale(findings.yardstick)
    if target.budget is not None:
        metric = f"costs {figures.with_margin(verdict.cost)}, over the budget of {figures.budget(target.budget)}"
    elif target.accuracy is not None:
        accuracy = figures.share_with_margin(verdict.accuracy)
        metric = f"has an accuracy of {accuracy}, under the goal of {figures.percent(target.accuracy)}"
    elif target.error_cost is not None and verdict.error_cost:
        error_cost = figures.with_margin(verdict.error_cost)
        metric = f"has an error cost of {error_cost}, over the goal of {figures.budget(target.error_cost)}"
    elif verdict.overtaking_model:
        metric = f"is behind {verdict.overtaking_model}"
    else:
        metric = f"is {scale.gain(-verdict.lead_on_best.value)} behind the best single model"
    return f"on them the pick {metric}"


def missed_on_test(findings: Findings) -> str:
    """That the test rows miss the goal, if they do, or that they refute the validation rows' estimates."""
    subject = name_test_rows(findings.is_split_by_time)
    shift = "Expect the test figures, and not those of the validation rows."
    if findings.is_goal_refuted and not findings.goal_missed:
        has_shifted = findings.pick.is_estimate_refuted or findings.verdict.overtaking_model
        return shift if has_shifted else "A higher goal.confidence leaves more room."
    if findings.test_misses_goal:
        remedy = "" if findings.goal_missed else " A higher goal.confidence leaves more room."
        return f"{subject} miss the goal: {describe_miss(findings)}.{remedy}"
    return shift if findings.pick.is_estimate_refuted else ""


def prospects(findings: Findings) -> str:
    """What other settings might add."""

    def one(found: Prospect) -> str:
        gain = Scale(findings.yardstick).estimated(found.gain)
        line = f"set `{found.key}: {found.value}` under `space`"
        verb = "save" if findings.yardstick.has_error_cost else "gain"
        return f"{PROSPECTS[found.key]} could {verb} about {gain} over the best router here: {line}."

    if not findings.prospects:
        return ""
    overlap = ["The two gains overlap."] if len(findings.prospects) > 1 else []
    return " ".join([*map(one, findings.prospects), *overlap, "That needs a new sweep, with another --out."])


def rows(sizes: SplitSizes, folds: int) -> str:
    if folds > 1:
        return f"{sizes.train:,} rows to train and validate in {folds} folds, and {sizes.test:,} to test"
    return f"{sizes.train:,} rows to train, {sizes.validation:,} to validate and {sizes.test:,} to test"


def counts(trials: Mapping[TrialState, int]) -> str:
    return f"{sum(trials.values()):,} trials: " + ", ".join(f"{count:,} {state}" for state, count in trials.items())


def parameters(named: Mapping[str, Parameter]) -> str:
    return ", ".join(
        f"{key} {figures.number(value) if isinstance(value, float) else value}" for key, value in named.items()
    )


def features(kinds: Mapping[str, str]) -> str:
    listed = ", ".join(f"{column} ({kind})" for column, kind in kinds.items())
    return f"Features: {listed}." if kinds else "No features besides the predictor's outputs."


def stored_pick(router: StoredRouter) -> str:
    """What a stored router's pick is, in a few words."""
    pick, family = router.pick, router.family_of(router.pick)
    if pick.model is not None:
        return f"{router.models[pick.model]} alone"
    if family in (ALONE, MIX):
        what = _blind_phrase([router.models[s.model] if isinstance(s, SingleModel) else None for s in pick.sides])
    else:
        what = f"trial {pick.main.trial}" if isinstance(pick.main, TrialRouter) else f"a router of the {family} family"
    return f"{what} with combined answers" if any(side.combines for side in pick.sides) else what


def _blind_phrase(models: Sequence[str | None]) -> str:
    """For a router that does not look at the row. None stands for a spread over several experts."""
    if None in models:
        return "a random spread within the workloads"
    return str(models[0]) if len(models) == 1 else f"a random mix of {models[0]} and {models[1]}"
