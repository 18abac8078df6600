"""Tests that the estimators follow scikit-learn's conventions."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

from sparseveil import DictionaryLearning, SparseClassifier, SparseCoder


@pytest.mark.parametrize(
    "estimator",
    [
        DictionaryLearning(),
        DictionaryLearning(alpha=0.1, transform_algorithm="lasso_lars", max_iter=5),
        DictionaryLearning(method="mod", split_sign=True, max_iter=5),
        SparseCoder(),
        SparseClassifier(),
    ],
    ids=repr,
)
def test_all_estimator_checks_pass(estimator: BaseEstimator) -> None:
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] != "passed"] == []


def test_grid_search_tunes_pipeline_in_worker_processes() -> None:
    X, y = load_digits(return_X_y=True)
    learner = DictionaryLearning(transform_n_nonzero_coefs=3, max_iter=5, sparse_output=True)
    pipeline = make_pipeline(Normalizer(), learner, LogisticRegression(C=10))
    grid = {"dictionarylearning__n_components": [3, 64]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"dictionarylearning__n_components": 64}
    assert search.best_score_ > 0.8
    assert search.best_estimator_[:-1].get_feature_names_out()[-1] == "dictionarylearning63"


def test_grid_search_tunes_coder_and_classifier() -> None:
    X, y = load_digits(return_X_y=True)
    pipeline = make_pipeline(SparseCoder(X[:100]), LogisticRegression(max_iter=500))
    grid = {"sparsecoder__transform_n_nonzero_coefs": [1, 3]}
    assert GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).best_score_ > 0.7
    pipeline = make_pipeline(SparseClassifier())
    grid = {"sparseclassifier__n_components": [1, 99]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"sparseclassifier__n_components": 99}
    assert search.best_score_ > 0.93


def test_default_parameters_fit_small_datasets() -> None:
    X, y = load_iris(return_X_y=True)
    assert DictionaryLearning().fit(X).components_.shape == (4, 4)
    assert DictionaryLearning().fit_transform(X[:1]).shape == (1, 1)
    assert cross_val_score(SparseClassifier(), X, y).mean() > 0.9


def test_classifier_preserves_label_type_and_order() -> None:
    X, y = load_iris(return_X_y=True)
    labels = np.array([10, -2, 9])[y]
    classifier = SparseClassifier().fit(X, labels)
    assert classifier.classes_.tolist() == [-2, 9, 10]
    assert (classifier.predict(X) == labels).mean() > 0.95


def test_pandas_output_preserves_index() -> None:
    X = load_iris(as_frame=True).data[::-1]
    codes = DictionaryLearning(3).set_output(transform="pandas").fit_transform(X)
    assert codes.index.equals(X.index)
    assert codes.columns[0] == "dictionarylearning0"
