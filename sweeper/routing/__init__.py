"""A finished router: stored, loaded and asked. Imports none of Ray, Optuna and MLflow."""
