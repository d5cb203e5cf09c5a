"""The verdict in words: one line that anyone can repeat, and then the figures behind it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sweeper.report import figures, wording
from sweeper.report.figures import Scale
from sweeper.results.findings import Estimate, Findings, Sentences

# A pick counts as cheaper than the best model from this saving on.
LEAST_SAVING = 0.05


class Headline(NamedTuple):
    text: str
    # Whether the pick is worth having, another budget's router is, or none.
    tone: Literal["pays", "elsewhere", "none"]


def headline(findings: Findings) -> Headline:
    line = _whether_it_pays(findings)
    if findings.goal_missed and findings.goal.stated:
        problem = "No router meets your goal."
    elif findings.is_goal_refuted:
        problem = (
            f"{wording.name_test_rows(findings.is_split_by_time)} refute the goal: {wording.describe_miss(findings)}."
        )
    elif findings.pick.is_estimate_refuted:
        problem = f"{wording.name_test_rows(findings.is_split_by_time)} show the pick worse than it was on validation."
    else:
        return line
    return Headline(f"{problem} {line.text}", "none" if line.tone == "none" else "elsewhere")


def _whether_it_pays(findings: Findings) -> Headline:
    verdict, scale = findings.verdict, Scale(findings.yardstick)
    best, lead, over_mix = _describe_best_model(findings), verdict.lead_on_best, verdict.leads[verdict.simplest]
    mixes = f"any mix of {'the measured' if verdict.unmeasured_models else 'single'} models"
    is_best_known = not verdict.uncertain_models
    share = verdict.cost.value / verdict.best_cost.value if verdict.best_cost.value else None
    saves = (
        is_best_known
        and share is not None
        and share < 1 - LEAST_SAVING
        and -verdict.cost_difference.value > verdict.cost_difference.margin
    )
    beats_mix = over_mix.is_a_gain(findings.yardstick)
    at = _at_cost(findings, share)
    is_close = lead.value >= -findings.yardstick.allowed_gap - 1e-9
    matches = is_close and verdict.is_gap_bounded
    level = "matches" if lead.value >= -lead.margin else f"comes within {scale.gain(-lead.value)} of"
    if verdict.overtaking_model:  # Every rival was chosen on the validation rows, so a lead on them shows nothing.
        order = f"{verdict.overtaking_model} beats {verdict.best_model}"
        return Headline(f"The models rank otherwise than they did on validation: {order}.", "none")
    if beats_mix and is_best_known and lead.above_noise:
        return Headline(f"Routing pays: it beats {best}, by {scale.gain(lead.value)}, {at}.", "pays")
    if beats_mix and matches and saves:
        return Headline(f"Routing pays: it {level} {best}, {at}.", "pays")
    if beats_mix:
        cost = figures.number(verdict.cost.value, 3)
        lead_on_mix = f"it beats {mixes} that costs the same by {_describe_lead(findings, over_mix)}"
        behind = f"It is {scale.gain(-lead.value)} behind {best}, {at}."
        trade = f" {behind}" if saves and lead.value < 0 else ""
        return Headline(f"Routing pays: at a cost of {cost} per row, {lead_on_mix}.{trade}", "pays")
    if matches and saves:
        simpler = (
            ""
            if findings.pick.family == verdict.simplest
            else f" {wording.simple_choice(findings).capitalize()} does about as well."
        )
        return Headline(f"You can save: the pick {level} {best}, {at}.{simpler}", "pays")
    if other := verdict.elsewhere:
        gains = f"with a budget of {figures.budget(other.budget)} it gains {_describe_lead(findings, other.lead)}"
        return Headline(f"Routing shows no gain for this goal, but {gains} over {mixes}.", "elsewhere")
    if not is_best_known:
        models = wording.joined(verdict.uncertain_models)
        return Headline(f"This log cannot tell whether routing pays: it has too little on {models}.", "none")
    if is_close and saves:
        return Headline(f"The rows are too few to tell whether the pick matches {best}, {at}.", "none")
    scope = "among the models that the log measures" if verdict.unmeasured_models else "here"
    advice = "" if findings.pick.is_estimate_refuted else f" Use {wording.simple_choice(findings)}."
    return Headline(f"Routing does not pay {scope}.{advice}", "none")


def _describe_lead(findings: Findings, lead: Estimate) -> str:
    """Give the lower end of the interval where a rival is uncertain, since the midpoint is then no estimate."""
    scale = Scale(findings.yardstick)
    if findings.verdict.uncertain_models:
        return f"at least {scale.gain(lead.value - lead.margin)}"
    return scale.gain(lead.value)


def sentences(findings: Findings) -> Sentences:
    return findings.sentences or Sentences(_text(findings), _advice(findings))


def _describe_best_model(findings: Findings) -> str:
    scope = "model that the log measures" if findings.verdict.unmeasured_models else "single model"
    return f"{findings.verdict.best_model}, the best {scope}"


def _at_cost(findings: Findings, share: float | None) -> str:
    if share is None:
        return f"at a cost of {figures.number(findings.verdict.cost.value, 3)} per row"
    return (
        f"at {figures.rough_percent(share)} of its cost"
        if share <= 1
        else f"at {figures.number(share, 2)} times its cost"
    )


def _text(findings: Findings) -> str:
    def at(accuracy: Estimate, error_cost: Estimate | None, cost: Estimate) -> str:
        quality = figures.with_margin(error_cost) if error_cost else figures.share_with_margin(accuracy)
        return f"{quality} at a cost of {figures.with_margin(cost)}"

    verdict, pick, name = findings.verdict, findings.pick, Scale(findings.yardstick).name
    ours, best = at(verdict.accuracy, verdict.error_cost, verdict.cost), verdict.best_model
    if verdict.uncertain_models and pick.model not in verdict.uncertain_models:
        return f"What the log measures is the pick, {wording.phrase(findings, pick)}: a test {name} of {ours} per row."
    if verdict.overtaking_model or verdict.uncertain_models:
        return f"The pick, {wording.phrase(findings, pick)}, has a test {name} of {ours} per row."
    if pick.model == best:
        described = _describe_best_model(findings).replace(best, f"{best} alone", 1)
        return f"The pick is {described}, with a test {name} of {ours} per row."
    return (
        f"The pick, {wording.phrase(findings, pick)}, has a test {name} of {ours} per row, against "
        f"{at(verdict.best_accuracy, verdict.best_error_cost, verdict.best_cost)} for {best}"
        + (", if it could take every row." if findings.has_workloads else ".")
    )


def _advice(findings: Findings) -> str:
    def with_lead(family: str, lead: Estimate) -> str:
        return f"{findings.family(family).phrase} (a lead of {Scale(findings.yardstick).estimated(lead)})"

    def joined(families: Sequence[str]) -> str:
        return wording.joined([with_lead(name, verdict.leads[name]) for name in families])

    verdict, simplest, use = findings.verdict, findings.verdict.simplest, wording.simple_choice(findings)
    if verdict.overtaking_model or (findings.pick.is_estimate_refuted and not findings.gain):
        return "The models have changed since the rows that chose the pick. Sweep again on rows like the test rows."
    if other := verdict.elsewhere:
        advice = "." if verdict.uncertain_models else f": use {use}."
        return (
            f"For this goal routing shows no gain{advice} But with --budget {figures.budget(other.budget)} it "
            f"beats {with_lead(simplest, other.lead)} by more than noise."
        )
    if verdict.uncertain_models and not findings.gain:
        return (
            "To compare it with the single models, send a random fifth of the rows to a model that is chosen at "
            "random, and log each call's probability as data.propensity. Or run every model on a random sample."
        )
    if simplest in verdict.unbeaten:
        if findings.pick.family == simplest:
            return f"Routing shows no gain here: use {use}."
        return f"Routing shows no gain beyond noise over {joined([simplest])}: use {use}."
    if not verdict.leads[simplest].is_a_gain(findings.yardstick):
        return f"Routing gains too little to matter over {joined([simplest])}."
    rivals = [name for name in verdict.leads if name != findings.pick.family]
    beaten = [name for name in rivals if name not in verdict.unbeaten]
    behind = [name for name in rivals if verdict.leads[name].value < -verdict.leads[name].margin]
    level = [findings.family(name).phrase for name in rivals if name not in beaten + behind]
    return (
        (f"At that cost it beats {joined(beaten)} by more than noise." if beaten else "")
        + (f" It is level with {wording.joined(level)}." if level else "")
        + (f" On these rows it is behind {joined(behind)}." if behind else "")
    ).strip()
