"""The stock stack, as a skilled user would write it: Ray Tune, OptunaSearch, ASHA and the MLflow callback.

One Tune trial trains one router with torch.nn, autograd and fused AdamW, on actors that are used again.
It borrows this project's table reader, loss and ladder, so that both sides solve the same problem, and its
private Ray, so that both stay on loopback.

    python benchmarks/stock.py costs.yaml [KEY=VALUE]...
"""

import json
import os
import sys
from pathlib import Path

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}

import numpy as np
import optuna
import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from losses import SURROGATES, predictor_rejector_loss, score_based_loss
from sweeper.compute.local import granted_cpus, private_ray
from sweeper.config.space import load_space
from sweeper.plan import make_plan
from sweeper.results import curves


def train(config, data, experts, hidden, batch_size, epochs, error_price):
    torch.set_num_threads(1)
    inputs, errors, prices = (
        torch.tensor(array).float() for array in (data.inputs, data.outcomes.loss, data.outcomes.price)
    )
    train_rows, validation_rows, test_rows = map(
        torch.tensor, (data.splits.train, data.splits.validation, data.splits.test)
    )
    n = config["n_experts"]
    costs = errors[:, 1 : n + 1] + torch.tensor([config[f"beta_{j}"] for j in range(n)])
    # Two classes of which the predictor says the first, with its own top score: label 1 marks its errors.
    predictor, labels = torch.stack([inputs[:, 1], inputs[:, 1] - 1], 1), errors[:, 0].long()
    score_based = config["setting"] == "score"
    loss = score_based_loss if score_based else predictor_rejector_loss
    network = torch.nn.Sequential(torch.nn.Linear(inputs.shape[1], hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, n))
    optimizer = torch.optim.AdamW(network.parameters(), config["lr"], weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 - epoch / epochs)

    def measure(rows):
        with torch.no_grad():
            margins = network(inputs[rows]) * (1 if score_based else -1)
        action = torch.nn.functional.pad(margins, (1, 0)).argmax(1, keepdim=True)
        cost = prices[rows, 0] + prices[rows].gather(1, action)[:, 0] * (action[:, 0] > 0)
        ratios = torch.bincount(action[:, 0], minlength=len(experts) + 1)[1:] / len(action)
        return {
            "deferral_accuracy": 1 - errors[rows].gather(1, action).mean().item(),
            "cost": cost.mean().item(),
            "deferral_ratio": ratios.sum().item(),
        } | {f"deferral_ratio_{name}": ratio for name, ratio in zip(experts, ratios.tolist(), strict=True)}

    for epoch in range(1, epochs + 1):
        for batch in train_rows[torch.randperm(len(train_rows))].split(batch_size):
            scores = network(inputs[batch]) + (predictor[batch, :1] if score_based else 0)
            value = loss(
                scores, predictor[batch], labels[batch], costs[batch], config["surrogate"], config.get("gce_alpha", 0.7)
            )
            optimizer.zero_grad()
            value.mean().backward()
            optimizer.step()
        schedule.step()
        metrics = measure(validation_rows)
        metrics["deferral_loss"] = 1 - metrics["deferral_accuracy"] + metrics["cost"] / error_price
        if epoch == epochs:
            metrics |= {f"test_{key}": value for key, value in measure(test_rows).items()}
        tune.report(metrics)


def define_space(trial):
    """The SPACE of speed.py."""
    trial.suggest_categorical("setting", ["score", "rejector"])
    if trial.suggest_categorical("surrogate", SURROGATES) == "gce":
        trial.suggest_float("gce_alpha", 0.1, 0.9)
    for expert in range(trial.suggest_int("n_experts", 1, 3)):
        trial.suggest_float(f"beta_{expert}", 0, 0.5)
    trial.suggest_float("lr", 1e-3, 2e-2, log=True)


def aiq(results, data):
    """As the product works it out: chosen on validation among complete trials and single models."""
    keys = ("cost", "deferral_accuracy", "test_cost", "test_deferral_accuracy")
    points = [[result.metrics[key] for key in keys] for result in results if "test_cost" in result.metrics]
    alone = [
        means
        for rows in (data.splits.validation, data.splits.test)
        for means in (data.outcomes.price[rows].mean(0), 1 - data.outcomes.loss[rows].mean(0))
    ]
    points = np.concatenate([np.transpose(alone), points])
    chosen = points[curves.hull(points[:, 0], points[:, 1])]
    return curves.mean_accuracy(chosen[:, 2], chosen[:, 3], alone[2].min(), alone[2].max())


def main(file, *overrides):
    spec = load_space(Path(file), overrides)
    plan, dataset = make_plan(spec, Path(file))
    (hidden,), (batch_size,), (epochs,) = spec.space.hidden, spec.space.batch_size, spec.space.epochs
    sizes = {"hidden": hidden, "batch_size": batch_size, "epochs": epochs}
    trainable = tune.with_parameters(
        train, data=dataset.data, experts=spec.names[1:], error_price=plan.manifest.error_price, **sizes
    )
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with private_ray(log_to_driver=False):
        results = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                metric="deferral_loss",
                mode="min",
                search_alg=OptunaSearch(define_space, metric="deferral_loss", mode="min", seed=0),
                scheduler=ASHAScheduler(max_t=epochs, grace_period=2, reduction_factor=3),
                num_samples=plan.manifest.trials,
                max_concurrent_trials=2 * granted_cpus(),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=str(Path("stock").absolute()),
                callbacks=[MLflowLoggerCallback(f"sqlite:///{Path('mlflow.db').absolute()}", experiment_name="stock")],
                verbose=0,
            ),
        ).fit()
    trained = sum(result.metrics["training_iteration"] for result in results)
    Path("stock.json").write_text(json.dumps({"aiq": aiq(results, dataset.data), "epochs": trained}))


if __name__ == "__main__":
    main(*sys.argv[1:])
