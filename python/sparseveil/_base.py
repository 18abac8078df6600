"""The base class of `DictionaryLearning` and `SparseCoder`, with scikit-learn's code formats."""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_matrix, hstack, issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._arrays import check_column_order, check_exact_integers, reject_masked_values
from ._context import ContextMixin
from ._validation import (
    reject_non_negativity,
    validate_choice,
    validate_count,
    validate_positive_float,
)

# Maps `transform_algorithm` to the native algorithm. Both of scikit-learn's Lasso solvers
# approximate the minimum that the native homotopy solver computes exactly.
ALGORITHMS = {
    "omp": "omp",
    "ormp": "ormp",
    "lasso": "lasso",
    "lasso_lars": "lasso",
    "lasso_cd": "lasso",
}


class PursuitConfig(NamedTuple):
    algorithm: str
    sparsity: int | None
    rms: float | None
    alpha: float | None


class BaseCoder(ContextMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    transform_algorithm: str
    transform_n_nonzero_coefs: int | None
    transform_alpha: float | None
    transform_rms: float | None
    split_sign: bool
    positive_code: bool
    sparse_output: bool

    @property
    def components_(self) -> NDArray[np.floating]:
        raise NotImplementedError

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_ * (2 if self.split_sign else 1)

    def inverse_transform(self, X: ArrayLike | csr_matrix) -> NDArray[np.floating]:
        """Reconstructs the signals from dense or sparse codes: `X @ components_`."""
        check_is_fitted(self)
        reject_masked_values(X, "X")
        codes = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32])
        if not issparse(codes):
            check_exact_integers(X, codes, "X")
        if hasattr(X, "columns"):
            check_column_order(X, list(self.get_feature_names_out()), "X")
        if codes.shape[1] != self._n_features_out:
            raise ValueError(f"X has {codes.shape[1]} columns, expected {self._n_features_out}")
        if self.split_sign:
            codes = codes[:, : self.n_components_] - codes[:, self.n_components_ :]
        return np.asarray(codes @ self.components_.astype(codes.dtype, copy=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_sparsity(self, n_features: int) -> int:
        if self.transform_n_nonzero_coefs is None:
            return max(n_features // 10, 1)
        return validate_count(self.transform_n_nonzero_coefs, "transform_n_nonzero_coefs")

    def _create_pursuit_config(
        self, n_features: int, default_alpha: float | None = None
    ) -> PursuitConfig:
        reject_non_negativity(self.positive_code, "positive_code")
        algorithm = validate_choice(self.transform_algorithm, "transform_algorithm", ALGORITHMS)
        rms = self.transform_rms
        rms = None if rms is None else validate_positive_float(rms, "transform_rms")
        if algorithm == "lasso":
            alpha = (default_alpha or 1) if self.transform_alpha is None else self.transform_alpha
            return PursuitConfig(
                algorithm, None, rms, validate_positive_float(alpha, "transform_alpha")
            )
        is_unbounded = rms is not None and self.transform_n_nonzero_coefs is None
        sparsity = None if is_unbounded else self._get_sparsity(n_features)
        return PursuitConfig(algorithm, sparsity, rms, None)

    def _format_codes(self, codes: csr_matrix) -> Any:
        if self.split_sign:
            codes = hstack([codes.maximum(0), (-codes).maximum(0)], format="csr")
        return codes if self.sparse_output else codes.toarray()


def encode_signals(
    context: _native.CallContext,
    model: _native.Model,
    signals: NDArray[np.floating],
    pursuit: PursuitConfig,
) -> csr_matrix:
    arrays, atom_count = model.compute_codes(context, signals, json.dumps(pursuit))
    return csr_matrix(tuple(arrays), shape=(len(signals), atom_count))
