"""Checks for information that a conversion to a float array would silently discard."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

# float64 represents every integer up to this magnitude exactly.
MAX_EXACT_INTEGER = 2**53


def reject_masked_values(array: object, name: str) -> None:
    """Rejects a masked array, or a list of masked rows, in which any value is masked."""
    parts = array if isinstance(array, list | tuple) else [array]
    masked_count = sum(
        np.count_nonzero(part.mask) for part in parts if isinstance(part, np.ma.MaskedArray)
    )
    if masked_count:
        raise ValueError(
            f"{name} has {masked_count} masked values, and masks are not supported; drop them, or "
            "replace them with numpy.ma.filled"
        )


def check_exact_integers(original: Any, converted: NDArray[np.floating], name: str) -> None:
    """Raises ValueError if an integer in `original` differs from its float in `converted`."""
    if isinstance(original, np.ndarray) and original.dtype.kind == "f":
        return
    if converted.max() < MAX_EXACT_INTEGER and converted.min() > -MAX_EXACT_INTEGER:
        return
    # The object dtype keeps integers exact among floats. `astype` converts a DataFrame per column.
    objects = original.astype(object) if hasattr(original, "astype") else original
    for value in np.asarray(objects, dtype=object)[np.abs(converted) >= MAX_EXACT_INTEGER]:
        if isinstance(value, Integral) and int(value) != float(value):
            raise ValueError(
                f"{name} contains the integer {value}, which float64 cannot hold exactly; subtract "
                "an offset, or convert it to float to accept the rounding"
            )


def get_column_labels(table: Any) -> list[Hashable] | None:
    """Returns the column labels of `table`, or None if `table` is not a DataFrame."""
    return list(table.columns) if hasattr(table, "columns") else None


def get_column_names(table: Any) -> list[str] | None:
    """Returns the column labels of `table`, or None unless it has labels and all are strings."""
    labels = get_column_labels(table) or []
    names = [label for label in labels if isinstance(label, str)]
    return names if names and len(names) == len(labels) else None


def check_column_order(table: object, expected: Sequence[Hashable] | None, name: str) -> None:
    """Raises ValueError if a label of `expected` has a different column index in `table`.

    scikit-learn checks only string labels, and only against the labels passed to `fit`.
    A non-string label may be a column index in a wider table, so such labels are checked only if
    the labels of `table` are a permutation of `expected`.
    """
    labels = get_column_labels(table)
    if labels is None or expected is None:
        return
    expected_set = set(expected)
    is_permutation = set(labels) == expected_set
    for index, (label, expected_label) in enumerate(zip(labels, expected, strict=False)):
        is_known = label in expected_set and (is_permutation or isinstance(label, str))
        if is_known and label != expected_label:
            raise ValueError(
                f"the columns of {name} are in another order: column {index} is {label!r}, "
                f"expected {expected_label!r}"
            )
