"""Upgrade a router of format 1 to the current format."""

from typing import Any

import numpy as np

from trainers.arrays import Array

type JsonMap = dict[str, Any]


def upgrade_router(index: JsonMap) -> tuple[JsonMap, dict[str, Array]]:
    """Return the router.json `index` in the current format, and the rows of points by family and for "singles".

    Format 1 stored no standard errors and no cost for a single model, whose cost is therefore infinite.
    """
    model_indices = range(len(index["models"]))
    policies: list[JsonMap] = []

    def add_point(policy: JsonMap, cost: float, accuracy: float) -> list[float]:
        policies.append(policy)
        # Only differences of loss count. This one rounds as format 1 did, so ties are broken in the same way.
        return [len(policies) - 1, len(policies) - 1, 0, cost, -accuracy, accuracy]

    points = {
        _upgrade_family_name(name): np.array(
            [
                add_point(_upgrade_policy(index["policies"][policy_index], offset), cost, accuracy)
                for policy_index, offset, cost, accuracy in rows
            ]
        )
        for name, rows in index["menus"].items()
    }
    single_models = [
        {"class": "SingleModel", "usable": [other == model for other in model_indices]} for model in model_indices
    ]
    points["singles"] = np.array(
        [add_point(single_models[model], np.inf, min(1, index["accuracies"][model])) for model in model_indices]
    )
    upgraded_index = {
        "models": index["models"],
        "family": _upgrade_family_name(index["menu"]),
        "goal": index["goal"],
        "units": 1,
        "encoder": upgrade_encoder(index["encoder"]),
        "policies": policies,
    }
    return upgraded_index, points


def upgrade_encoder(encoder: JsonMap) -> JsonMap:
    """Return the `encoder` map of router.json in the current format."""
    features = [_upgrade_feature(feature, encoder["image_shape"]) for feature in encoder["features"]]
    return {"features": features, "outputs": encoder["outputs"], "spelling": encoder["spelling"]}


def _upgrade_feature(feature: JsonMap, image_shape: list[int] | None) -> JsonMap:
    values_by_kind: dict[str, JsonMap] = {
        "number": {"class": "Number"},
        "list": {"class": "NumberList", "width": feature.get("width")},
        "category": {"class": "Category", "categories": feature.get("categories"), "format_1": True},
        "text": {"class": "Text", "format_1": True},
        "image": {"class": "Image", "reading": {"shape": image_shape}},
    }
    return {"column": feature["column"], **values_by_kind[feature["kind"]]}


def _upgrade_family_name(name: str) -> str:
    return "two_stage" if name == "routers" else name


def _upgrade_policy(policy: JsonMap, offset: float) -> JsonMap:
    common = {key: policy[key] for key in ("usable", "reads_predictor", "max_calls")} | {"offset": offset}
    if policy["trial"] is not None:
        # A linear router is restored as an MLP is.
        kind = "resnet4" if policy["pixels"] else "mlp"
        return common | {"class": "TrialRouter", "trial": policy["trial"], "kind": kind}
    values_by_network: dict[str | None, JsonMap] = {
        None: {"class": "SingleModel"},
        "confidence": {"class": "ConfidenceThreshold"},
        "correctness": {"class": "CorrectnessEstimate", "penalties": policy["penalties"]},
    }
    return common | values_by_network[policy["network"]]
