"""The type of each feature, as declared or inferred."""

import numpy as np

from sweeper.config.sections import Data
from sweeper.errors import listed, quoted
from sweeper.features.kinds import FeatureKind, kind_of
from sweeper.features.numeric import Number, find_boolean_words
from sweeper.table import times
from sweeper.table.nested import folded_name
from sweeper.table.source import Source

SAMPLE_ROW_COUNT = 16_000


def infer_feature_types(data: Data, source: Source) -> tuple[dict[str, FeatureKind], list[str]]:
    """Return the type of each feature, as in `data.types` or else as the first rows of `source` show, and warnings."""
    declared_types = {folded_name(name): declared_type for name, declared_type in data.types.items()}
    feature_types = {}
    warnings = []
    for name, column in source.read(data.features, np.arange(min(source.rows, SAMPLE_ROW_COUNT))).items():
        if source.reader_version > 1 and source.rows > SAMPLE_ROW_COUNT and find_boolean_words(column).mean() > 0.5:
            column = source.read([name])[name]  # Later rows may show that F is not false.
        declared_type = declared_types.get(folded_name(name))
        feature_types[name] = kind_of(column, declared_type)
        if declared_type is None and feature_types[name] is Number and times.may_hold_serial_dates(column):
            warnings.append(
                f"The feature {quoted(name)} is read as a number, but may be a spreadsheet's dates. Set it to time or "
                "number in data.types."
            )
    feature_names = set(map(folded_name, data.features))
    if unused_names := [name for name in data.types if folded_name(name) not in feature_names]:
        warnings.append(f"data.types has no effect on {listed(unused_names)}, since it applies only to data.features.")
    return feature_types, warnings
