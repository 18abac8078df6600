from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._arrays import get_column_names
from ._context import ContextMixin, StrPath, ensure_key
from ._sealed import Sealed
from ._validation import validate_optional_count, validate_samples, validate_signals


class SparseClassifier(ContextMixin, ClassifierMixin, BaseEstimator):
    """Encodes a sample with the atoms of all classes, and predicts the best-fitting class.

    Parameters
    ----------
    n_components : int, optional
        Maximum number of atoms per class. The atoms of a class with more samples are learned.
    n_nonzero_coefs : int, optional
        Maximum number of atoms per sample.
    n_iter : int, optional
        Number of K-SVD iterations for each class whose atoms are learned.

    None selects the default of `classify train`. For other parameters, see `DictionaryLearning`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_nonzero_coefs: int | None = None,
        n_iter: int | None = None,
        key: StrPath | None = None,
        server: str | None = None,
        token_file: StrPath | None = None,
        ca: StrPath | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero_coefs = n_nonzero_coefs
        self.n_iter = n_iter
        self.key = key
        self.server = server
        self.token_file = token_file
        self.ca = ca
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learns the atoms of each class in `y` from the rows of `X` that have that label."""
        samples, targets = validate_samples(self, X, y)
        check_classification_targets(targets)
        classes, class_indices = np.unique(targets, return_inverse=True)
        class_names = [str(label) for label in classes]
        options = (
            validate_optional_count(self.n_components, "n_components"),
            validate_optional_count(self.n_nonzero_coefs, "n_nonzero_coefs"),
            validate_optional_count(self.n_iter, "n_iter", minimum=0),
        )
        labels = [class_names[index] for index in class_indices]
        with self._open_context() as context:
            ensure_key(context)
            classifier = _native.Classifier.from_samples(
                context, samples, labels, get_column_names(X), options
            )
        return self._set_fitted_model(classifier, classes)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Returns the class of each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Returns uncalibrated scores: the fraction of each row of `X` that each class explains."""
        check_is_fitted(self)
        samples = validate_signals(self, X, reset=False).astype(np.float64, copy=False)
        with self._open_context() as context:
            scores = self._classifier.open_model(context).compute_scores(context, samples)
        return scores[:, self._places]

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Saves the classifier to `path`. `force` allows overwriting a model or other file kind."""
        check_is_fitted(self)
        with self._open_context() as context:
            self._classifier.open_model(context).save_file(path, force)

    @classmethod
    def load(cls, path: StrPath, **params: Any) -> Self:
        """Returns a fitted estimator from a classifier file, which stores labels as strings."""
        estimator = cls(**params)
        with estimator._open_context() as context:
            classifier = _native.Classifier.from_bytes(context, Path(path).read_bytes())
        estimator.n_features_in_ = classifier.get_feature_count()
        estimator._column_labels = classifier.get_column_names()
        return estimator._set_fitted_model(classifier, np.unique(classifier.get_labels()))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_classifier")

    def _set_fitted_model(self, classifier: _native.Classifier, classes: NDArray[Any]) -> Self:
        label_indices = {label: index for index, label in enumerate(classifier.get_labels())}
        self._classifier = Sealed(classifier)
        # The score column of each entry of `classes_`. Pickles contain this attribute name.
        self._places = [label_indices[str(label)] for label in classes]
        self.classes_ = classes
        return self
