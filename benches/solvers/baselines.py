"""Runs the baseline solvers on in-memory plaintext. Only the solver call is timed."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dictlearn
import numpy as np
import scipy.sparse
import spams
from sklearn.linear_model import orthogonal_mp_gram

from .workload import THREAD_COUNT, Matrix, SolverResult, Workload, normalize_rows

DICTLEARN_METHODS = {"ksvd": "ksvd", "approx-ksvd": "aksvd", "mod": "mod"}


def measure_min_time(repeat_count: int, function: Callable[[], Any]) -> tuple[float, Any]:
    """Calls `function` `repeat_count` times; returns the minimum seconds and the last result."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def evaluate_codes(seconds: float, workload: Workload, codes: Any) -> SolverResult:
    codes = scipy.sparse.csr_matrix(codes)
    squared_error = 0.0
    for start in range(0, len(workload.signals), 8192):
        rows = slice(start, start + 8192)
        residuals = workload.signals[rows] - codes[rows] @ workload.atoms
        squared_error += np.square(residuals).sum(dtype=np.float64)
    rms = (squared_error / workload.signals.size) ** 0.5
    return SolverResult(seconds, rms, codes.nnz / len(workload.signals))


def run_spams_omp(workload: Workload, repeat_count: int = 1) -> SolverResult:
    # Transposed rows are the Fortran-ordered columns that SPAMS reads without a copy.
    signals = workload.signals.T
    atoms = workload.atoms.T
    # Pass all three bounds: if one is omitted, SPAMS can stop before selecting any atom.
    length = len(signals)
    bounds = {
        "L": workload.sparsity or length,
        "eps": (workload.rms or 0) ** 2 * length,
        "lambda1": 0,
    }
    seconds, codes = measure_min_time(
        repeat_count, lambda: spams.omp(signals, atoms, numThreads=THREAD_COUNT, **bounds)
    )
    return evaluate_codes(seconds, workload, codes.T)


def run_sklearn_omp(workload: Workload, repeat_count: int = 1) -> SolverResult:
    def encode_signals() -> Any:
        gram = workload.atoms @ workload.atoms.T
        correlations = workload.atoms @ workload.signals.T
        return orthogonal_mp_gram(gram, correlations, n_nonzero_coefs=workload.sparsity)

    with warnings.catch_warnings():
        # scikit-learn warns about every constant patch.
        warnings.simplefilter("ignore", RuntimeWarning)
        seconds, codes = measure_min_time(repeat_count, encode_signals)
    return evaluate_codes(seconds, workload, codes.T)


def run_spams_train(
    signals: Matrix, atom_count: int, sparsity: int, batch_count: int
) -> tuple[float, Matrix]:
    settings = {
        "K": atom_count,
        "mode": 3,
        "lambda1": sparsity,
        "batchsize": 512,
        "iter": batch_count,
    }
    seconds, learned = measure_min_time(
        1, lambda: spams.trainDL(signals.T, numThreads=THREAD_COUNT, verbose=False, **settings)
    )
    return seconds, normalize_rows(learned.T)


def create_dictlearn_benchmark(
    workload: Workload, method: str, repeat_count: int
) -> Callable[[], SolverResult]:
    """Returns a function that times one dictlearn iteration of `method` on `workload`.

    With `code_init` set, `max_iter=1` runs exactly one dictionary update and one pursuit.
    """
    initial_codes = dictlearn.sparse_encode(
        workload.signals, workload.atoms, n_nonzero_coefs=workload.sparsity
    )
    learner = dictlearn.DictionaryLearning(
        len(workload.atoms),
        fit_algorithm=DICTLEARN_METHODS[method],
        n_nonzero_coefs=workload.sparsity,
        max_iter=1,
        dict_init=workload.atoms,
        code_init=initial_codes,
        random_state=0,
    )

    def run_iteration() -> SolverResult:
        seconds, _ = measure_min_time(repeat_count, lambda: learner.fit(workload.signals))
        learned = replace(workload, atoms=learner.components_)
        return evaluate_codes(seconds, learned, learner.transform(workload.signals))

    return run_iteration
