"""Upgrade the trials and the findings of a run directory in format 1 to the current format."""

from collections.abc import Mapping
from typing import Any

type JsonMap = dict[str, Any]

_REQUIRED_PARAMETERS = "router batch_size epochs max_calls seed setting surrogate lr weight_decay"
_OPTIONAL_PARAMETERS = "hidden gce_alpha error_price"
_VERDICT_KEYS = "best_model accuracy cost best_accuracy best_cost accuracy_difference cost_difference leads"
# Each family's title, phrase and rule, in the order of the report.
_FAMILY_LABELS = {
    "two_stage": ("Two-stage routers", "a two-stage router", "Trained with the two-stage losses"),
    "correctness": (
        "Correctness estimate",
        "a correctness estimate",
        "Ask the model most likely to be right, allowing for its price",
    ),
    "confidence": (
        "Confidence threshold",
        "a confidence threshold",
        "Ask one fixed expert when the predictor is unsure",
    ),
    "mix": (
        "Random mix of models",
        "a random mix of the models",
        "Pick among single models without looking at the row",
    ),
    "oracle": ("Oracle", "the oracle", "Know who is right: an upper bound, not a method"),
}


def upgrade_trial(trial: JsonMap, predictor_name: str) -> JsonMap:
    """Return the stored `trial` in the current format. `predictor_name` tells the predictor's beta from an expert's."""

    def add_loss(metrics: JsonMap) -> JsonMap:
        return metrics | {"loss": 1 - metrics["accuracy"]}

    return _select_keys(trial, "number step draws state paper_losses times") | {
        "config": _upgrade_config(trial["params"], predictor_name),
        "rungs": {epoch: add_loss(metrics) for epoch, metrics in trial["rungs"].items()},
        "test": trial["test"] and add_loss(trial["test"]),
    }


def upgrade_findings(findings: JsonMap) -> JsonMap:
    """Return the content of findings.json in the current format. The verdict keeps its stored sentences."""
    summary = findings["summary"]
    details = findings["details"]
    verdict = summary["verdict"]
    model_names = [point["model"] for point in summary["models"]]

    def upgrade_point(point: JsonMap, shares: list[JsonMap]) -> JsonMap:
        parameters = details["params"].get(str(point["trial"]))
        identity = _select_keys(point, "trial model offset")
        return identity | {
            "family": "mix" if point["trial"] is None else "two_stage",
            "budget": point["validation"]["cost"],
            "parts": [identity | {"share": 1.0}],
            "validation": _upgrade_metrics(point["validation"], model_names[1:]),
            "test": _upgrade_metrics(point["test"], model_names[1:]),
            "config": parameters and _upgrade_config(parameters, model_names[0]),
            "shares": shares,
        }

    *frontier, pick = map(upgrade_point, [*summary["frontier"], summary["pick"]], details["shares"], strict=True)
    two_stage_curve = sorted((point["test"]["cost"], point["test"]["accuracy"]) for point in frontier)
    curves = details["curves"] | {"two_stage": two_stage_curve}
    aiqs = summary["baselines"] | {"two_stage": summary}
    return {
        "name": summary["name"],
        "table": None,
        "notes": [],
        "folds": 1,
        "worth": [{"value": value, "margin": 0} for value in details["worth"]],
        "chosen_family": "two_stage",
        "goal": details["goal"] | {"confidence": 0.5},
        "goal_missed": details["goal_missed"],
        "split_sizes": details["rows"],
        "families": [
            {
                "name": name,
                "title": title,
                "phrase": phrase,
                "rule": rule,
                "aiq": aiqs[name]["aiq"],
                "curve": curves[name],
            }
            for name, (title, phrase, rule) in _FAMILY_LABELS.items()
            if name in curves
        ],
        "models": [upgrade_point(model, []) for model in summary["models"]],
        "frontier": frontier,
        "pick": pick,
        "verdict": _select_keys(verdict, _VERDICT_KEYS) | {"nearest_models": [], "elsewhere": None},
        "sentences": (verdict["text"], verdict["advice"]),
        "effects": [_select_keys(effect, "name values spread noise") for effect in details["effects"]],
        "replicates": [_upgrade_replicate(replicate) for replicate in details["replicates"]],
        "effort": {
            "counts": summary["trials"],
            "planned": details["planned"],
            "pruned_by_epoch": dict(details["pruned_at"]),
            "epochs_trained": details["epochs"][0],
            "epochs_asked": details["epochs"][1],
            "dots": details["dots"],
        },
        "mlflow": summary["mlflow"] | {"trials": findings["runs"]},
    }


def _select_keys(values: JsonMap, keys: str) -> JsonMap:
    return {key: values[key] for key in keys.split()}


def _upgrade_config(parameters: JsonMap, predictor_name: str) -> JsonMap:
    """Return a trial's config. Format 1 stored its public `parameters`, in which a model is in use if it has a beta."""
    names = [key.removeprefix("beta/") for key in parameters if key.startswith("beta/")]
    models = {
        name: {"name": name, "beta": parameters[f"beta/{name}"], "error_weight": parameters.get(f"error_weight/{name}")}
        for name in names
    }
    predictor = models.pop(predictor_name, None)
    return {
        **_select_keys(parameters, _REQUIRED_PARAMETERS),
        **{key: parameters.get(key) for key in _OPTIONAL_PARAMETERS.split()},
        "predictor": predictor,
        "experts": list(models.values()),
        "experts_named": "experts" in parameters,
    }


def _upgrade_metrics(metrics: Mapping[str, float], expert_names: list[str]) -> JsonMap:
    return {
        "loss": 1 - metrics["deferral_accuracy"],
        "accuracy": metrics["deferral_accuracy"],
        "cost": metrics["cost"],
        "ratio": metrics["deferral_ratio"],
        "ratios": [metrics[f"deferral_ratio/{name}"] for name in expert_names],
    }


def _upgrade_replicate(replicate: JsonMap) -> JsonMap:
    accuracy, ratio = (
        {"mean": replicate["mean"][index], "deviation": replicate["deviation"][index]} for index in (0, 1)
    )
    return {"setting": replicate["params"], "seeds": replicate["seeds"], "accuracy": accuracy, "ratio": ratio}
