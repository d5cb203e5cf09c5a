"""Evaluating a finished sweep again gives its routers exactly, even where matrix products round differently."""

import pytest

from sweeper.routing.scoring import Scorer
from sweeper.tracking.picks import compute_pick_digest
from tests.helpers import answers, search, space, write


def list_digests(run):
    return [compute_pick_digest(point) for points in run.router.points.values() for point in points]


@pytest.mark.parametrize("max_share", [None, 0.3])
def test_rounding_changes_no_model_digest(tmp_path, monkeypatch, max_share):
    config = space(search={"trials": 4}, space={"epochs": 3})
    config["experts"][0]["max_share"] = max_share
    file = write(tmp_path, answers(600), config)
    expected = list_digests(search(file))

    by_fold = Scorer.by_fold

    def compute_perturbed_scores(scorer, policy, inputs):
        return by_fold(scorer, policy, inputs) * (1 + 1e-15 * bool(policy.network))

    monkeypatch.setattr(Scorer, "by_fold", compute_perturbed_scores)
    assert list_digests(search(file)) == expected
    assert list_digests(search(file, out="new run")) != expected
