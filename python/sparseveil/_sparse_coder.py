import json
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._arrays import check_column_order, get_column_labels, reject_masked_values
from ._base import BaseCoder, PursuitConfig, encode_signals
from ._context import StrPath, ensure_key
from ._validation import validate_atoms, validate_signals


class CachedModel(NamedTuple):
    """A cache entry: the encrypted `model`, and the `atoms` and `key` used to create it."""

    atoms: NDArray[np.floating]
    norms: NDArray[np.float64]
    key: StrPath | None
    model: _native.Model


# The cache is not an attribute: `transform` must not require `fit` or mutate the estimator, and a
# pickle must not contain both the plaintext atoms and the rotated atoms.
_model_cache: "WeakKeyDictionary[SparseCoder, CachedModel]" = WeakKeyDictionary()


class SparseCoder(BaseCoder):
    """Sparse coding with a fixed dictionary, on a server that receives only ciphertext.

    Parameters
    ----------
    dictionary : array of shape (n_components, n_features), optional
        The atoms, one per row. A server that knows `dictionary` can solve for the rotation.
        Default: the nonzero rows passed to `fit`.

    For other parameters, see `DictionaryLearning`.
    """

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        transform_rms: float | None = None,
        split_sign: bool = False,
        sparse_output: bool = False,
        positive_code: bool = False,
        key: StrPath | None = None,
        server: str | None = None,
        token_file: StrPath | None = None,
        ca: StrPath | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.dictionary = dictionary
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.transform_rms = transform_rms
        self.split_sign = split_sign
        self.sparse_output = sparse_output
        self.positive_code = positive_code
        self.key = key
        self.server = server
        self.token_file = token_file
        self.ca = ca
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Validates `X` and the parameters. If `dictionary` is None, takes the atoms from `X`."""
        signals = validate_signals(self, X, reset=True)
        check_column_order(X, get_column_labels(self.dictionary), "X")
        self._create_pursuit_config(signals.shape[1])
        if self.dictionary is None:
            rows = validate_atoms(signals[signals.any(axis=1)], "X")
            self._rows = rows / _compute_row_norms(rows)[:, np.newaxis]
        _check_feature_count(signals, self.components_)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Returns the codes of the rows of `X`, as an array or CSR matrix in `X`'s precision."""
        check_is_fitted(self)
        signals = validate_signals(self, X, reset=False)
        check_column_order(X, get_column_labels(self.dictionary), "X")
        with self._open_context() as context:
            atoms, norms, _, model = self._get_or_create_model(context)
            _check_feature_count(signals, atoms)
            pursuit = _scale_alpha(self._create_pursuit_config(atoms.shape[1]), norms)
            codes = encode_signals(context, model, signals, pursuit)
        codes.data /= norms[codes.indices]
        return self._format_codes(codes)

    @property
    def components_(self) -> NDArray[np.floating]:
        check_is_fitted(self)
        reject_masked_values(self.dictionary, "dictionary")
        return self._rows if self.dictionary is None else np.asarray(self.dictionary)

    def __sklearn_is_fitted__(self) -> bool:
        return self.dictionary is not None or hasattr(self, "_rows")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags

    def _get_or_create_model(self, context: _native.CallContext) -> CachedModel:
        cached = _model_cache.get(self)
        if cached and cached.key == self.key and np.array_equal(cached.atoms, self.components_):
            return cached
        source = self._rows if self.dictionary is None else self.dictionary
        atoms = validate_atoms(source, "dictionary").copy()
        ensure_key(context)
        # With 0 iterations, the model's atoms are the normalized initial atoms.
        settings_json = json.dumps({"iterations": 0})
        model = _native.Model.from_signals(context, atoms, settings_json, atoms, False, None)
        _model_cache[self] = CachedModel(atoms, _compute_row_norms(atoms), self.key, model)
        return _model_cache[self]


def _compute_row_norms(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.hypot.reduce(rows, axis=1, initial=0))


def _check_feature_count(signals: NDArray[np.floating], atoms: NDArray[np.floating]) -> None:
    if atoms.shape[1:] != signals.shape[1:]:
        raise ValueError(
            f"X has {signals.shape[1]} features, but the dictionary has shape {atoms.shape}; "
            "expected one atom per row"
        )


def _scale_alpha(pursuit: PursuitConfig, norms: NDArray[np.float64]) -> PursuitConfig:
    """Divides `pursuit.alpha` by the mean of `norms`, because the native atoms have unit norm."""
    if pursuit.alpha is None:
        return pursuit
    if norms.max() > norms.min() * (1 + 1e-5):
        raise ValueError(
            f"Lasso requires atoms of equal norm, got norms from {norms.min():.6g} to "
            f"{norms.max():.6g}; pass sklearn.preprocessing.normalize(dictionary)"
        )
    return pursuit._replace(alpha=pursuit.alpha / float(norms.mean()))
