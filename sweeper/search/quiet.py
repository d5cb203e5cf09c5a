"""Optuna without its chatter."""

import optuna


def new_study(pruner: optuna.pruners.BasePruner | None = None) -> optuna.Study:
    """In memory: the run folder is the record, and studies are made from it as needed."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=pruner)
    finally:
        optuna.logging.set_verbosity(verbosity)
