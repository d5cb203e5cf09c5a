"""A new kind of router, family or feature takes one class and its entries in lists, as the architecture page says."""

from dataclasses import dataclass

import numpy as np

from sweeper import families, load_router
from sweeper.families.family import Family
from sweeper.features import kinds
from sweeper.features.feature import Block, Feature
from sweeper.routing.policy import NetworkPolicy
from sweeper.schemas import SCHEMAS, Schema
from tests.helpers import answers, search, write
from trainers.data import CONFIDENCE_RANK
from trainers.routers import ROUTER_KINDS
from trainers.routers.mlp import Mlp


class Brisk(Mlp):
    name, lr = "brisk", 0.02


class LeftIfUnsure(Family):
    name, title, phrase, rule = "left_if_unsure", "Left if unsure", "asking left", "Ask left where small is unsure"

    def candidates(self, context):
        direct = np.zeros((1, 1, 3, CONFIDENCE_RANK + 1), np.float32)
        direct[..., 1, CONFIDENCE_RANK] = -1
        weights = {"hidden": direct[:, :, :0], "output": direct[..., :0], "direct": direct}
        context.evaluator.networks[self.name] = weights
        return [NetworkPolicy(usable=(True, True, False), name=self.name)]


@dataclass(frozen=True)
class Compass(Feature):
    kind = "compass"

    @classmethod
    def recognises(cls, column):
        return column.is_text and all(text.endswith(("°W", "°E")) for text in column.text().to_pylist())

    def blocks(self, column):
        yield Block(np.array([[text.endswith("E")] for text in column.text().to_pylist()]), "indicators")


def test_a_kind_of_router(tmp_path, monkeypatch):
    monkeypatch.setitem(ROUTER_KINDS, Brisk.name, Brisk())
    run = search(write(tmp_path), "space.router=brisk", "search.trials=8")
    assert {trial.config.lr for trial in run.folder.in_order()} == {0.02}
    assert len(set(load_router(run.folder.path, baseline="two_stage").route(answers()))) > 1


def test_a_family(tmp_path, monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", [*families.FAMILIES, LeftIfUnsure()])
    run = search(write(tmp_path), "search.trials=8")
    assert (
        run.summary["aiq"] > run.summary["baselines"]["left_if_unsure"]["aiq"] > run.summary["baselines"]["mix"]["aiq"]
    )
    assert len(set(load_router(run.folder.path, budget=0.7, baseline="left_if_unsure").route(answers()))) == 2


def test_a_kind_of_feature(tmp_path, monkeypatch):
    monkeypatch.setitem(SCHEMAS, "Compass", Schema("Compass", "column"))
    monkeypatch.setattr(kinds, "FEATURE_KINDS", (Compass, *kinds.FEATURE_KINDS))
    columns = answers()
    columns["x"] = [f"{abs(x)}°{'E' if x > 0 else 'W'}" for x in columns["x"]]
    run = search(write(tmp_path, columns), "goal.budget=3")
    assert run.summary["table"]["features"] == {"x": "compass"}
    unsure = {"x": ["9°W", "9°E"], "small_prediction": [1, 1], "small_confidence": [0.01, 0.01]}
    assert load_router(run.folder.path).route(unsure) == ["left", "right"]
