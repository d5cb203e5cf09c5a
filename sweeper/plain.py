"""Convert records to and from JSON values, tensor maps and digests, under the names in `sweeper.schemas`."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator

from sweeper.schemas import SCHEMAS, Schema

# The key that holds a record's stored name, where a list has records of several classes.
CLASS_KEY = "class"


def to_plain(record: object) -> Any:
    """Return the dataclass `record` as maps, lists and scalars, under its stored keys."""
    record_type: type = type(record)
    return _build_serializer(record_type).to_python(record, mode="json", by_alias=True)


def from_plain[Record](record_type: type[Record], plain: Any) -> Record:
    """Return the `record_type` for which `to_plain` gave `plain`. Raise `ValueError` for an unknown or invalid key."""
    untyped_class: type = record_type
    try:
        record: Record = _build_validator(untyped_class).validate_python(plain)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, (get_schema(untyped_class).stored_name, *first_error["loc"])))
        reason = "unknown key" if first_error["type"] == "unexpected_keyword_argument" else first_error["msg"]
        raise ValueError(f"{location}: {reason}") from error
    return record


def serialize_with_class(record: object) -> dict[str, Any]:
    """Return `to_plain(record)` with the record's stored name under `CLASS_KEY`."""
    record_type: type = type(record)
    return {CLASS_KEY: get_schema(record_type).stored_name, **to_plain(record)}


def deserialize_with_class[Record](record_types: Iterable[type[Record]], plain: Mapping[str, Any]) -> Record:
    """Return the record, of one of `record_types`, for which `serialize_with_class` gave `plain`."""
    values = dict(plain)
    stored_name = values.pop(CLASS_KEY)
    for record_type in record_types:
        untyped_class: type = record_type
        if get_schema(untyped_class).stored_name == stored_name:
            return from_plain(record_type, values)
    raise ValueError(f"{CLASS_KEY}: unknown value {stored_name!r}")


def get_stored_fields(record: object) -> dict[str, Any]:
    """Return the fields of `record` by stored key. Their values are not converted."""
    record_type: type = type(record)
    return {key: getattr(record, name) for key, name in get_schema(record_type).field_names_by_key.items()}


def build_from_stored_fields[Record](record_type: type[Record], values: Mapping[str, Any]) -> Record:
    """Return the `record_type` for which `get_stored_fields` gave `values`. Raise `ValueError` for an unknown key."""
    untyped_class: type = record_type
    schema = get_schema(untyped_class)
    validate_keys(schema.stored_name, values, schema.field_names_by_key)
    return record_type(**{name: values[key] for key, name in schema.field_names_by_key.items()})


def validate_keys(location: str, keys: Iterable[str], known_keys: Collection[str]) -> None:
    """Raise `ValueError`, naming `location`, if any of `keys` is not among `known_keys`."""
    for key in keys:
        if key not in known_keys:
            raise ValueError(f"{location}.{key}: unknown key")


def compute_digest(values: tuple[Any, ...]) -> str:
    """Return a digest of `values` that depends on the stored names of their records, and on no Python name."""
    return hashlib.sha256(_format_for_digest(values).encode()).hexdigest()[:16]


@cache
def get_schema(record_type: type) -> Schema:
    """Return the schema of a dataclass or named tuple. Raise `TypeError` if it has none, or if the fields differ."""
    class_name = record_type.__name__
    if class_name not in SCHEMAS:
        raise TypeError(f"{class_name} has no schema. Add one to sweeper.schemas, or set class_name in its old one.")
    schema = SCHEMAS[class_name]
    expected_names = list(schema.field_names_by_key.values())
    if dataclasses.is_dataclass(record_type):
        field_names = [field.name for field in dataclasses.fields(record_type)]
        is_match = sorted(field_names) == sorted(expected_names)
    else:
        field_names = list(getattr(record_type, "_fields", ()))
        is_match = field_names == expected_names
    if not is_match:
        raise TypeError(f"{class_name} has the fields {field_names}, but sweeper.schemas lists {expected_names}.")
    return schema


def _format_for_digest(value: Any) -> str:
    """Return `value` in the notation that MLflow stores already hold digests of: `Name(key=value)`, `[a]`, `(a,)`."""
    if dataclasses.is_dataclass(value):
        record_type: type = type(value)
        pairs = ", ".join(f"{key}={_format_for_digest(item)}" for key, item in get_stored_fields(value).items())
        return f"{get_schema(record_type).stored_name}({pairs})"
    if type(value) is list:
        return f"[{', '.join(map(_format_for_digest, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(_format_for_digest, value))}{',' if len(value) == 1 else ''})"
    if type(value) in (str, int, float, bool, type(None)):
        return f"{value!r}"
    raise TypeError(f"A value of type {type(value).__name__} has no stable notation for a digest.")


@cache
def _build_validator(record_type: type) -> SchemaValidator:
    return SchemaValidator(_build_core_schema(record_type))


@cache
def _build_serializer(record_type: type) -> SchemaSerializer:
    return SchemaSerializer(_build_core_schema(record_type))


@cache
def _build_core_schema(record_type: type) -> Any:
    return _apply_schemas(TypeAdapter(record_type).core_schema)


def _apply_schemas(node: Any) -> Any:
    """Return a copy of the pydantic core schema `node` in which each dataclass has its stored keys and no others."""
    if type(node) is list:
        return [_apply_schemas(item) for item in node]
    if type(node) is not dict:
        return node
    node = {key: _apply_schemas(value) for key, value in node.items()}
    if node.get("type") == "dataclass":
        keys_by_field_name = {name: key for key, name in get_schema(node["cls"]).field_names_by_key.items()}
        arguments = node["schema"]
        arguments["extra_behavior"] = "forbid"
        for field in arguments["fields"]:
            field["validation_alias"] = field["serialization_alias"] = keys_by_field_name[field["name"]]
    return node
