"""A sweep's configuration as a Python dict, which `sweeper.fit` takes."""

import datetime
from collections.abc import Mapping
from itertools import count
from typing import Any

from sweeper import limits
from sweeper.config.space import SpaceFile
from sweeper.config.yaml_file import validate_tree
from sweeper.errors import BadInput, quoted

# What error messages call the configuration: the name of the parameter.
ERROR_LOCATION = "space"
DEFAULT_NAME = "sweep"
TABLE_PLACEHOLDER = "(in memory)"


def parse_space(content: object) -> SpaceFile:
    """Validate `content`, a space file's content as a dict, without changing it. Its `data.table` is ignored."""
    if not isinstance(content, Mapping):
        raise BadInput(
            f"{ERROR_LOCATION}: {quoted(content)} is not a dict. Give the keys of a space file, such as data, "
            "predictor and experts, or give a file to sweeper.run."
        )
    tree = {"name": DEFAULT_NAME, "data": {}} | {
        key: value for key, value in _convert_to_yaml_types(content).items() if value is not None
    }
    if isinstance(tree["data"], dict):
        tree["data"]["table"] = TABLE_PLACEHOLDER
    return validate_tree(SpaceFile, tree, ERROR_LOCATION)


def _convert_to_yaml_types(content: Mapping[Any, Any]) -> Any:
    """Return a copy of `content` with the types that a YAML file would give, within the limits of such a file."""
    value_counter = count(1)

    def convert_value(value: Any, depth: int) -> Any:
        if depth > limits.FILE_NESTING:
            raise BadInput(f"{ERROR_LOCATION}: nested deeper than the limit of {limits.FILE_NESTING}.")
        if next(value_counter) > limits.FILE_VALUES:
            raise BadInput(f"{ERROR_LOCATION}: holds more than the limit of {limits.FILE_VALUES:,} values.")
        if hasattr(value, "tolist"):  # NumPy's scalars and arrays, and pandas' series and indices.
            value = value.tolist()
        if isinstance(value, Mapping):
            return {convert_key(key, depth + 1): convert_value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [convert_value(item, depth + 1) for item in value]
        return str(value) if isinstance(value, datetime.date) else value

    def convert_key(key: Any, depth: int) -> Any:
        return key if isinstance(key, tuple | range) else convert_value(key, depth)

    return convert_value(content, 0)
