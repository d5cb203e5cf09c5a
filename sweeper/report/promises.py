"""What `export`, `route` and `serve` say that a stored router will do."""

from sweeper.report import figures
from sweeper.report.wording import name_test_rows
from sweeper.results.findings import Estimate
from sweeper.routing.holdout import HoldoutMetrics
from sweeper.routing.points import Expected
from sweeper.routing.stored import StoredRouter


def describe_expectation(router: StoredRouter, expected: Expected) -> str:
    """Return a sentence that gives `expected`, as a promise unless the test rows refute the pick of `router`."""
    estimate = figures.Scale(router.yardstick).expected(expected.loss, expected.accuracy, expected.cost)
    metrics = router.get_holdout_metrics(router.pick)
    if metrics and (router.is_estimate_refuted(router.pick) or router.is_goal_refuted):
        return f"Validation gave {estimate}, but {_describe_holdout(router, metrics)}."
    return f"On new rows, expect {estimate}."


def describe_goal_problem(router: StoredRouter) -> str:
    """Return a sentence on why `router` does not keep its goal."""
    metrics = router.get_holdout_metrics(router.pick)
    if metrics and router.is_goal_refuted and router.offer.keeps(router.pick, router.goal):
        return f"This router does not keep the goal: {_describe_holdout(router, metrics)}."
    return "No router keeps the goal with the confidence asked for. This one comes closest."


def _describe_holdout(router: StoredRouter, metrics: HoldoutMetrics) -> str:
    if router.yardstick.has_error_cost:
        quality = f"an error cost of {figures.with_margin(Estimate(metrics.loss, metrics.loss_margin))}"
    else:
        accuracy = Estimate(1 - metrics.loss, metrics.loss_margin).as_share()
        quality = f"an accuracy of {figures.share_with_margin(accuracy)}"
    cost = figures.with_margin(Estimate(metrics.cost, metrics.cost_margin))
    return f"{name_test_rows(router.is_split_by_time).lower()} give {quality} at a cost of {cost}"
