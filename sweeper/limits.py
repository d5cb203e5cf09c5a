"""The most that each input may hold. docs/space-file.md lists the same figures."""

from sweeper.errors import BadInput

FILE_BYTES = 128 * 1024
FILE_NESTING = 12
FILE_VALUES = 20_000
RECORD_NESTING = 100
ROWS = 20_000_000
FEATURES = 16_384
CELLS = 4_000_000_000
CLASSES = 25_000
EXPERTS = 64
TRIALS = 100_000
FOLDS = 20
GRID = 20_000
CHAIN_STATES = 64
HIDDEN = 4_096
EPOCHS = 10_000
IMAGE_SIDE = 512


def require(count: int, limit: int, what: str, place: str, remedy: str) -> None:
    if count > limit:
        raise BadInput(f"{place}: {count:,} {what}, and the limit is {limit:,}. {remedy}")
