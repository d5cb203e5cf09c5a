"""The kinds of feature. A column's kind goes by its values, so that a table means the same as Parquet and as CSV."""

from sweeper.features.feature import Feature
from sweeper.features.image import Image
from sweeper.features.moment import Moment
from sweeper.features.numeric import Number, NumberList
from sweeper.features.textual import Category, Chat, Text
from sweeper.table.cells import Column

type FeatureKind = type[Feature]
# The first that recognises a column takes it, and `Category` recognises any.
# Each needs a schema in `sweeper.schemas`.
FEATURE_KINDS: tuple[FeatureKind, ...] = (Image, Chat, Moment, Number, NumberList, Text, Category)
_DECLARED_TYPES: dict[str, FeatureKind] = {"number": Number, "category": Category, "text": Text, "time": Moment}


def kind_of(column: Column, declared_type: str | None = None) -> FeatureKind:
    """Return the feature type of `column`: that which `data.types` declares, if any, and otherwise the inferred one."""
    if declared_type == "text" and Chat.recognises(column):
        return Chat
    if declared_type:
        return _DECLARED_TYPES[declared_type]
    return next(kind for kind in FEATURE_KINDS if kind.recognises(column))
