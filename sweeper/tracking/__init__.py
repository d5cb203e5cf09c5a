"""MLflow, as a mirror of the run folder. Only a process of its own, and a served model, import it."""
