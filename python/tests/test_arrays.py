"""Tests that every entry point rejects input whose conversion to floats would lose information."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytest

from sparseveil import (
    DictionaryLearning,
    SparseClassifier,
    SparseCoder,
    audit,
    compress,
    denoise,
    learn_pictures,
)

ROWS = np.random.default_rng(0).integers(1, 100, (4, 4))
TARGETS = [0, 0, 1, 1]


def fit_learner(X: Any = ROWS) -> DictionaryLearning:
    return DictionaryLearning(4, max_iter=1).fit(X)


ENTRY_POINTS: dict[str, Callable[[Any], object]] = {
    "fit": fit_learner,
    "partial_fit": lambda X: fit_learner().partial_fit(X),
    "transform": lambda X: fit_learner().transform(X),
    "inverse_transform": lambda X: fit_learner().inverse_transform(X),
    "dict_init": lambda X: DictionaryLearning(dict_init=X, max_iter=0).fit(ROWS),
    "coder fit": lambda X: SparseCoder().fit(X),
    "coder transform": lambda X: SparseCoder(ROWS).transform(X),
    "coder dictionary": lambda X: SparseCoder(X).transform(ROWS),
    "classifier fit": lambda X: SparseClassifier().fit(X, TARGETS),
    "predict": lambda X: SparseClassifier().fit(ROWS, TARGETS).predict(X),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_masked_values_are_rejected(name: str) -> None:
    masked = np.ma.array(ROWS, mask=np.eye(4))
    for X in [masked, masked.astype(float), list(masked)]:
        with pytest.raises(ValueError, match="4 masked values"):
            ENTRY_POINTS[name](X)
    ENTRY_POINTS[name](np.ma.array(ROWS, mask=False))


def test_masked_targets_and_pixels_are_rejected() -> None:
    with pytest.raises(ValueError, match="y has 1 masked"):
        SparseClassifier().fit(ROWS, np.ma.array(TARGETS, mask=[0, 0, 0, 1]))
    image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    model = learn_pictures(np.ma.array(image), max_iter=1)
    masked = np.ma.array(image, mask=np.eye(32))
    for function in [learn_pictures, denoise, audit, lambda image: compress(image, model, psnr=30)]:
        with pytest.raises(ValueError, match="32 masked values"):
            function(masked)
    with pytest.raises(ValueError, match="32 masked values"):
        denoise(masked / 255)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_integers_that_float64_rounds_are_rejected(name: str) -> None:
    large = ROWS.copy()
    large[2, 1] = 2**53 + 1
    mixed_frame = pd.DataFrame(large).astype({0: float})
    mixed_list = [[0.5, *row[1:]] for row in large.tolist()]
    for X in [
        large,
        -large,
        large.astype(np.uint64),
        large.astype(object),
        mixed_frame,
        mixed_list,
    ]:
        with pytest.raises(ValueError, match="9007199254740993, which float64 cannot hold"):
            ENTRY_POINTS[name](X)


def test_large_integers_exact_in_float64_are_accepted() -> None:
    codes = SparseCoder(np.eye(2)).transform(np.array([[2**60, 0]]))
    assert codes[0] == pytest.approx([2**60, 0])


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("columns", [list("abcd"), [0, 1, 2, 3]], ids=str)
def test_reordered_columns_are_rejected(columns: list[Any]) -> None:
    table = pd.DataFrame(ROWS, columns=columns)
    for method in [
        fit_learner(table).transform,
        fit_learner(table).partial_fit,
        DictionaryLearning(dict_init=table, max_iter=0).fit,
        SparseCoder().fit(table).transform,
        SparseCoder(table).transform,
        SparseClassifier().fit(table, TARGETS).predict,
    ]:
        method(table)
        with pytest.raises(ValueError, match="order"):
            method(table[columns[::-1]])


def test_reordered_code_columns_are_rejected() -> None:
    learner = fit_learner().set_output(transform="pandas")
    codes = learner.transform(ROWS)
    assert np.array_equal(learner.inverse_transform(codes), learner.inverse_transform(codes.values))
    with pytest.raises(ValueError, match="another order"):
        learner.inverse_transform(codes.iloc[:, ::-1])
