"""Validates scikit-learn parameters and arrays, and converts them for the native module."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import validate_data

from ._arrays import (
    check_column_order,
    check_exact_integers,
    get_column_labels,
    reject_masked_values,
)

# `ensure_all_finite` is False to avoid a second pass: the native module rejects NaN as it reads.
_FLOAT_OPTIONS = {"dtype": [np.float64, np.float32], "order": "C", "ensure_all_finite": False}


def ensure_contiguous(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Returns `array` as an aligned, C-contiguous array of `dtype`, copying only if required."""
    return np.require(array, dtype, ["C", "A"])


def validate_signals(estimator: object, X: ArrayLike, *, reset: bool) -> NDArray[np.floating]:
    reject_masked_values(X, "X")
    converted = validate_data(estimator, X, reset=reset, **_FLOAT_OPTIONS)
    return _validate_conversion(estimator, X, converted, reset=reset)


def validate_samples(
    estimator: object, X: ArrayLike, y: ArrayLike
) -> tuple[NDArray[np.floating], NDArray[Any]]:
    """Returns the float64 samples and the targets with which to fit a classifier."""
    reject_masked_values(X, "X")
    reject_masked_values(y, "y")
    converted, targets = validate_data(estimator, X, y, dtype=np.float64)
    return _validate_conversion(estimator, X, converted, reset=True), targets


def _validate_conversion(
    estimator: Any, X: ArrayLike, converted: NDArray[np.floating], *, reset: bool
) -> NDArray[np.floating]:
    check_exact_integers(X, converted, "X")
    if reset:
        estimator._column_labels = get_column_labels(X)
    else:
        check_column_order(X, getattr(estimator, "_column_labels", None), "X")
    return ensure_contiguous(converted)


def validate_atoms(dictionary: ArrayLike, name: str) -> NDArray[np.float64]:
    reject_masked_values(dictionary, name)
    converted = check_array(dictionary, dtype=np.float64, input_name=name)
    check_exact_integers(dictionary, converted, name)
    return ensure_contiguous(converted)


def validate_count(value: int, name: str, minimum: int = 1, maximum: int = 2**32 - 1) -> int:
    return int(check_scalar(value, name, Integral, min_val=minimum, max_val=maximum))


def validate_optional_count(value: int | None, name: str, minimum: int = 1) -> int | None:
    return None if value is None else validate_count(value, name, minimum)


def validate_thread_count(n_jobs: int) -> int:
    """Converts `n_jobs` to a thread count. As in scikit-learn, -1 is all cores, -2 all but one."""
    thread_count = max(cpu_count() + 1 + n_jobs, 1) if n_jobs < 0 else n_jobs
    return validate_count(thread_count, "n_jobs", maximum=4096)


def validate_positive_float(value: float, name: str) -> float:
    check_scalar(value, name, Real)
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be finite and greater than 0, got {value}")
    return float(value)


def validate_seed(random_state: int | np.random.RandomState | None) -> int:
    """Converts `random_state` to the equivalent `--seed` value. None becomes the default, 0."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return 0 if random_state is None else validate_count(random_state, "random_state", 0, 2**64 - 1)


def validate_choice(value: str, name: str, choices: dict[str, str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return choices[value]


def reject_non_negativity(is_set: bool, name: str) -> None:
    if is_set:
        raise ValueError(
            f"{name}=True is not supported: the random signs and the rotation of the encryption "
            "do not preserve non-negative values"
        )
