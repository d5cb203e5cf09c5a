"""Retiring models from a stored router, so that it never routes to them."""

from collections.abc import Collection
from dataclasses import replace

from sweeper.errors import BadInput, hint, quoted
from sweeper.routing.stored import StoredRouter


def retire_models(stored: StoredRouter, names: Collection[str]) -> StoredRouter:
    """Return `stored` with the models in `names` unavailable, besides those that it has already retired."""
    for name in names:
        if name not in stored.models:
            raise BadInput(f"--unavailable: no model {quoted(name)}. {hint(name, stored.models)}")
    retired = tuple(model for model in stored.models if model in names or model in stored.unavailable)
    if len(retired) == len(stored.models):
        raise BadInput("--unavailable: lists every model, which leaves none to answer.")
    return replace(stored, unavailable=retired)
