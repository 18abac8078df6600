import json
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_matrix
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._arrays import check_column_order, get_column_labels, get_column_names
from ._base import BaseCoder, encode_signals
from ._context import StrPath, ensure_key
from ._sealed import Dictionary
from ._validation import (
    reject_non_negativity,
    validate_atoms,
    validate_choice,
    validate_count,
    validate_positive_float,
    validate_seed,
    validate_signals,
)

METHODS = {name: name for name in ("ksvd", "approx-ksvd", "mod", "online")}


class DictionaryLearning(BaseCoder):
    """Dictionary learning and sparse coding on a server that receives only ciphertext.

    Parameters
    ----------
    n_components : int, optional
        Number of atoms. Default: `n_features`, or the number of distinct directions in X if less.
    alpha : float, optional
        Lasso penalty for learning. Codes minimize ``0.5 * ||y - xD||**2 + alpha * ||x||_1``.
        If None, learning uses codes of `transform_n_nonzero_coefs` atoms.
    method : {"ksvd", "approx-ksvd", "mod", "online"}, optional
        Dictionary update method. Default: "ksvd", or "online" if `alpha` is set.
    max_iter : int, default=50
        Maximum number of passes over the data.
    tol : float, optional
        Convergence tolerance: learning stops when the error's relative change is below `tol`.
    dict_init : array of shape (n_components, n_features), optional
        Initial atoms. A server that knows `dict_init` can solve for the model's rotation.
    transform_algorithm : {"omp", "ormp", "lasso_lars"}, default="omp"
        Pursuit algorithm. "lasso" and "lasso_cd" are aliases of "lasso_lars".
    transform_n_nonzero_coefs : int, optional
        Maximum number of atoms per signal. Default: ``n_features // 10``, and at least 1.
    transform_alpha : float, optional
        Lasso penalty in `transform`. Default: `alpha`, or else 1.
    transform_rms : float, optional
        RMS error per feature at which OMP and ORMP stop in `transform`.
    split_sign : bool, default=False
        Whether to return the positive and negative parts of the codes as separate columns.
    sparse_output : bool, default=False
        Whether to return the codes as a CSR matrix.
    positive_code, positive_dict : bool, default=False
        Must be False, because encryption does not preserve signs.
    random_state : int or RandomState, optional
        Seed for the initial atoms. The same key, data and seed produce the same model.
    key, token_file, ca : path, optional
        Key file, access token file and CA certificate. Default: as on the command line.
    server : str, optional
        Server URL, such as "https://edge:50051". Default: as on the command line, or embedded.
    n_jobs : int, optional
        Number of threads. Default: as on the command line, or OMP_NUM_THREADS, or one per core.
    verbose : bool, optional
        Whether to show a progress bar. Default: in a terminal or a notebook, after one second.

    Attributes
    ----------
    components_ : read-only array of shape (n_components, n_features)
        The atoms, each of unit norm.
    error_ : array of shape (n_iter_,)
        RMS error per feature after each iteration.
    n_iter_ : int
        Number of iterations run.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | None = None,
        method: str | None = None,
        max_iter: int = 50,
        tol: float | None = None,
        dict_init: ArrayLike | None = None,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        transform_rms: float | None = None,
        split_sign: bool = False,
        sparse_output: bool = False,
        positive_code: bool = False,
        positive_dict: bool = False,
        random_state: int | np.random.RandomState | None = None,
        key: StrPath | None = None,
        server: str | None = None,
        token_file: StrPath | None = None,
        ca: StrPath | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.method = method
        self.max_iter = max_iter
        self.tol = tol
        self.dict_init = dict_init
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.transform_rms = transform_rms
        self.split_sign = split_sign
        self.sparse_output = sparse_output
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.random_state = random_state
        self.key = key
        self.server = server
        self.token_file = token_file
        self.ca = ca
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learns the atoms from the rows of `X`."""
        return self._learn_model(X, validate_count(self.max_iter, "max_iter", minimum=0))

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Runs one pass of online learning over `X`, with the model's original settings.

        The first batch provides the initial atoms, so it needs at least `n_components` rows.
        """
        if not self.__sklearn_is_fitted__():
            return self._learn_model(X, 1)
        with self._open_context() as context:
            model = self._open_row_model(context)
            signals = validate_signals(self, X, reset=False)
            return self._set_fitted_model(model.adapt_atoms(context, signals))

    def transform(self, X: ArrayLike) -> Any:
        """Returns the codes of the rows of `X`, as an array or CSR matrix in `X`'s precision."""
        with self._open_context() as context:
            model = self._open_row_model(context)
            signals = validate_signals(self, X, reset=False)
            pursuit = self._create_pursuit_config(signals.shape[1], self.alpha)
            return self._format_codes(encode_signals(context, model, signals, pursuit))

    def inverse_transform(self, X: ArrayLike | csr_matrix) -> NDArray[np.floating]:
        """Reconstructs the signals from dense or sparse codes: `X @ components_`."""
        with self._open_context() as context:
            self._open_row_model(context)
        return super().inverse_transform(X)

    @property
    def components_(self) -> NDArray[np.floating]:
        check_is_fitted(self)
        with self._open_context() as context:
            return self._dictionary.get_atoms(context)

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Saves the model to `path`. `force` allows overwriting a model or other file kind."""
        with self._open_context() as context:
            self._open_model(context).save_file(path, force)

    @classmethod
    def load(cls, path: StrPath, **params: Any) -> Self:
        """Returns a fitted estimator from a model file. `params` override the saved settings."""
        with cls(**params)._open_context() as context:
            model = _native.Model.from_bytes(context, Path(path).read_bytes())
        return cls._from_model(model, params)

    @classmethod
    def _from_model(cls, model: _native.Model, params: dict[str, Any]) -> Self:
        settings = json.loads(model.get_settings_json())
        sparsity = None if "transform_rms" in params else settings["sparsity"]
        stored_params = {
            "n_components": settings["atoms"],
            "alpha": settings["alpha"],
            "method": settings["method"],
            "max_iter": settings["iterations"],
            "tol": settings["convergence"],
            "transform_algorithm": "ormp" if settings["selection"] == "ormp" else "omp",
            "transform_n_nonzero_coefs": sparsity,
            "random_state": settings["seed"],
        }
        estimator = cls(**stored_params | params)._set_fitted_model(model)
        estimator.n_features_in_ = estimator.components_.shape[1]
        estimator._column_labels = model.get_column_names()
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_dictionary")

    def _open_model(self, context: _native.CallContext) -> _native.Model:
        check_is_fitted(self)
        return self._dictionary.open_model(context)

    def _open_row_model(self, context: _native.CallContext) -> _native.Model:
        """Returns the native model. Raises ValueError for an image or waveform model.

        The atoms of such a model apply only to preprocessed signals.
        """
        model = self._open_model(context)
        if not model.accepts_rows():
            raise ValueError(
                f"this model is for {model.describe_input()}, not for the rows of an array; use "
                "compress and decode or the command line, or SparseCoder(model.components_) for "
                "rows that are already preprocessed"
            )
        return model

    def _learn_model(self, X: ArrayLike, iteration_count: int) -> Self:
        signals = validate_signals(self, X, reset=True)
        settings = self._create_settings(signals.shape[1]) | {"iterations": iteration_count}
        atoms = None if self.dict_init is None else validate_atoms(self.dict_init, "dict_init")
        check_column_order(X, get_column_labels(self.dict_init), "X")
        if atoms is not None and self.n_components not in (None, len(atoms)):
            raise ValueError(f"n_components is {self.n_components}, but dict_init is {atoms.shape}")
        allow_fewer_atoms = self.n_components is None and atoms is None
        with self._open_context() as context:
            ensure_key(context)
            model = _native.Model.from_signals(
                context,
                signals,
                json.dumps(settings),
                atoms,
                allow_fewer_atoms,
                get_column_names(X),
            )
            return self._set_fitted_model(model)

    def _create_settings(self, n_features: int) -> dict[str, Any]:
        reject_non_negativity(self.positive_dict, "positive_dict")
        alpha = None if self.alpha is None else validate_positive_float(self.alpha, "alpha")
        is_ormp = self._create_pursuit_config(n_features, alpha).algorithm == "ormp"
        method = ("online" if alpha else "ksvd") if self.method is None else self.method
        atom_count = n_features if self.n_components is None else self.n_components
        return {
            "method": validate_choice(method, "method", METHODS),
            "atoms": validate_count(atom_count, "n_components"),
            "selection": "lasso" if alpha else "ormp" if is_ormp else "omp",
            "sparsity": self._get_sparsity(n_features),
            "alpha": alpha,
            "convergence": validate_positive_float(self.tol, "tol") if self.tol else None,
            "seed": validate_seed(self.random_state),
        }

    def _set_fitted_model(self, model: _native.Model) -> Self:
        self._dictionary = Dictionary(model)
        self.error_ = model.get_error_history()
        self.n_iter_ = len(self.error_)
        return self
