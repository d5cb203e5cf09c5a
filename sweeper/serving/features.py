"""A request as a row of the router's table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from sweeper.errors import BadInput, hint, listed, quoted
from sweeper.features.encoder import Encoder
from sweeper.features.textual import Chat, Text
from sweeper.routing.router import Router
from sweeper.serving.content import RequestContent
from sweeper.table.cells import Column
from sweeper.table.formats.python_values import encodable
from sweeper.table.messages import as_cell
from sweeper.table.source import Columns, in_memory
from trainers.arrays import Array


@dataclass(frozen=True)
class RequestColumn(Column):
    """A column of one cell, whose errors name a field of the request, since the caller sent no table."""

    def fail(self, rule: str) -> NoReturn:
        raise BadInput(f"{self.source} {quoted(self.name)}: {rule}")

    def refuse(self, bad: Array, rule: str) -> None:
        if bad.any():
            self.fail(f"{quoted(self.values[0].as_py() or '')} {rule}")


class FeatureReader:
    """Fills the router's features from a request.

    Attributes:
        prompt_column: The feature that the messages fill, or None if the router reads no text.
        metadata_columns: The other features, which come from the request's `metadata`.
    """

    def __init__(self, encoder: Encoder, prompt_column: str | None) -> None:
        self._encoder = encoder
        features = {feature.column: feature for feature in encoder.features}
        if prompt_column is not None and prompt_column not in features:
            raise BadInput(f"--prompt: no feature {quoted(prompt_column)}. {hint(prompt_column, features)}")
        self.prompt_column = prompt_column or self._find_prompt_column()
        self.metadata_columns = [column for column in features if column != self.prompt_column]
        self._reads_all_turns = isinstance(features.get(self.prompt_column or ""), Chat)

    def validate_router(self, router: Router) -> None:
        """Raise `BadInput` if `router` needs an input that no request can give."""
        if router.needs_answers and router.combines:
            raise BadInput("This router combines the models' answers, and a request has none. Use answer: expert.")
        if router.needs_answers:
            raise BadInput("This router is a chain, which reads each answer before it asks again. Use max_calls: 1.")
        if outputs := [column for column in self._encoder.outputs[0].columns if column in router.columns]:
            raise BadInput(
                f"This router reads {listed(outputs)}, which only {quoted(router.models[0])}'s own answer can give. "
                "Sweep again with only a correct or loss column for the predictor."
            )
        if self._encoder.image and self._encoder.image.column in router.columns:
            raise BadInput("This router reads an image's pixels, and a chat is served by its text alone.")

    def get_prompt(self, content: RequestContent) -> str:
        """Return the text of `content` in the form that the table had: a whole chat, or one user message."""
        return encodable(content.get_prompt(self._reads_all_turns))

    def read_columns(self, router: Router, prompt: str, metadata: Mapping[str, Any]) -> Columns:
        """Return one row that holds `prompt` and the features in `metadata`, which must suffice for `router`."""
        if missing := [name for name in self.metadata_columns if name in router.columns and name not in metadata]:
            raise BadInput(f"metadata lacks {listed(missing)}, which the router goes by.")
        columns: dict[str, Column] = {}
        if cells := {name: [metadata[name]] for name in self.metadata_columns if name in metadata}:
            for name, column in in_memory(cells, cells).read(cells).items():
                columns[name] = RequestColumn("metadata", name, column.values, column.rows)
        if self.prompt_column:
            cell = pa.array([as_cell(prompt)], pa.large_string())
            columns[self.prompt_column] = RequestColumn("the feature", self.prompt_column, cell, np.arange(1))
        return columns

    def remove_features(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Return `body` without the router's features in its `metadata`, and without `metadata` if it held no more."""
        metadata = body.get("metadata") or {}
        remaining = {key: value for key, value in metadata.items() if key not in self.metadata_columns}
        if len(remaining) == len(metadata):
            return dict(body)
        if remaining:
            return {**body, "metadata": remaining}
        return {key: value for key, value in body.items() if key != "metadata"}

    def _find_prompt_column(self) -> str | None:
        """Return the only feature that held messages, or else the only text feature, or None."""
        for feature_type in (Chat, Text):
            columns = [feature.column for feature in self._encoder.features if isinstance(feature, feature_type)]
            if len(columns) > 1:
                raise BadInput(f"The messages could fill any of {listed(columns)}. Say which with --prompt COLUMN.")
            if columns:
                return columns[0]
        return None
