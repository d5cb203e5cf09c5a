"""Deciding what to train and what to prune. Optuna lives here, and nothing here needs Ray."""
