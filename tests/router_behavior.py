"""Record what a stored router does through the public API, as JSON values that two versions can compare."""

import sweeper

STEP_ROW_COUNT = 6
SCORE_ROW_COUNT = 8
ATTRIBUTES = (
    *("models", "columns", "cost", "accuracy", "error_cost", "keeps_goal"),
    *("family", "trial", "max_calls", "combines", "needs_answers"),
)


def record_behavior(path, goal, table):
    """Return the attributes, routes, failover routes, steps and scores of `load_router(path, **goal)` on `table`."""
    router = sweeper.load_router(path, **goal)
    behavior = {name: getattr(router, name) for name in ATTRIBUTES}
    behavior["replay"] = call_or_reject(record_replay, router, table)
    behavior["steps"] = [call_or_reject(record_steps, router, row) for row in table[:STEP_ROW_COUNT].to_pylist()]
    behavior["without"] = {
        model: {
            "replay": call_or_reject(record_replay, router, table, unavailable=[model]),
            "keeps_goal": call_or_reject(router.keeps_goal_without, [model]),
        }
        for model in router.models
    }
    capacity = {router.models[1]: len(table) // 10}
    behavior["with_capacity"] = call_or_reject(record_replay, router, table, capacity=capacity)
    behavior["scores"] = call_or_reject(lambda: router.scores(table[:SCORE_ROW_COUNT]).to_pydict())
    behavior["prices"] = call_or_reject(lambda: router.prices(table[:SCORE_ROW_COUNT]).to_pydict())
    return behavior


def call_or_reject(function, *arguments, **options):
    """Return the result of `function`, or "rejected" if it raises `BadInput`."""
    try:
        return function(*arguments, **options)
    except sweeper.BadInput:
        return "rejected"


def record_replay(router, table, **options):
    """Return the columns of `router.replay` as strings, with each model written as its index."""
    replayed = router.replay(table, **options).to_pydict()
    if not router.needs_answers:
        assert router.route(table, **options) == replayed["route"]
    digits = {model: str(index) for index, model in enumerate(router.models)}
    return {
        "route": "".join(digits[model] for model in replayed["route"]),
        "asked": ",".join("".join(digits[model] for model in models) for models in replayed["asked"]),
        "label": ",".join(map(str, replayed.get("label", []))),
    }


def record_steps(router, row):
    """Return each `Step` for `row`. An expert answers with its columns NAME_prediction, _scores and _confidence."""
    answers = {}
    steps = []
    features = {name: value for name, value in row.items() if name.partition("_")[0] not in router.models[1:]}
    while True:
        step = router.step(features, answers)
        steps.append([step.ask, step.answer, step.label])
        if step.ask is None:
            return steps
        columns = {key: f"{step.ask}_{key}" for key in ("prediction", "scores", "confidence")}
        answers[step.ask] = {key: row[column] for key, column in columns.items() if column in row}
