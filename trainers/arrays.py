"""The name by which every package annotates a NumPy array. A comment beside it gives the type and the shape."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
