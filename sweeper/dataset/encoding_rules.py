"""The rules by which a table becomes a router's inputs. A resumed sweep keeps those that it began with."""

from typing import NamedTuple


class EncodingRules(NamedTuple):
    """Options of `make_dataset`. A new sweep uses the defaults."""

    # Whether a large table's features are fitted on every n-th row, and not on an even sample of fixed size.
    samples_by_stride: bool = False
    # Whether words and wide numbers also estimate each row's price.
    estimates_prices: bool = True
    # Whether long lists of numbers are reduced to a few estimates.
    reduces_wide_numbers: bool = True
    # As in `FitOptions`.
    reads_text_verbatim: bool = False


DEFAULT_ENCODING_RULES = EncodingRules()
