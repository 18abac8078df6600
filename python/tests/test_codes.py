"""Tests that the codes match scikit-learn's codes, for every memory layout and input dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.decomposition import sparse_encode
from sklearn.linear_model import orthogonal_mp

from sparseveil import DictionaryLearning, SparseCoder


@pytest.mark.parametrize("sparsity", [1, 3, 12])
def test_omp_matches_scikit_learn(atoms: np.ndarray, signals: np.ndarray, sparsity: int) -> None:
    codes = SparseCoder(atoms, transform_n_nonzero_coefs=sparsity).transform(signals[:300])
    expected = orthogonal_mp(atoms.T, signals[:300].T, n_nonzero_coefs=sparsity).T
    assert np.abs(codes - expected).max() < 1e-9


def test_transform_rms_matches_scikit_learn_tol(atoms: np.ndarray, signals: np.ndarray) -> None:
    codes = SparseCoder(atoms, transform_rms=0.008).transform(signals[:300])
    expected = orthogonal_mp(atoms.T, signals[:300].T, tol=0.008**2 * 24).T
    assert np.abs(codes - expected).max() < 1e-9


@pytest.mark.parametrize("alpha", [1, 0.1, 0.005])
def test_lasso_matches_scikit_learn(atoms: np.ndarray, signals: np.ndarray, alpha: float) -> None:
    for dictionary in [atoms, 3 * atoms]:
        coder = SparseCoder(dictionary, transform_algorithm="lasso_lars", transform_alpha=alpha)
        # Scale `X` and `alpha` by 1000: LARS has an absolute tolerance of 1.2e-7 per feature.
        scaled = {"X": 1000 * signals[:100], "alpha": 1000 * alpha}
        expected = sparse_encode(dictionary=dictionary, algorithm="lasso_lars", **scaled) / 1000
        assert np.abs(coder.transform(signals[:100]) - expected).max() < 1e-6


def test_transform_matches_omp_on_learned_components(signals: np.ndarray) -> None:
    learner = DictionaryLearning(40, transform_n_nonzero_coefs=3, max_iter=3).fit(signals)
    expected = orthogonal_mp(learner.components_.T, signals[:300].T, n_nonzero_coefs=3).T
    assert np.abs(learner.transform(signals[:300]) - expected).max() < 1e-9


def test_codes_scale_inversely_with_atom_norms() -> None:
    coder = SparseCoder([[2, 0], [0, 3]], transform_n_nonzero_coefs=2)
    assert coder.transform([[2, 6]]) == pytest.approx(np.array([[1, 2]]))
    with pytest.raises(ValueError, match="equal norm"):
        coder.set_params(transform_algorithm="lasso_lars").transform([[2, 6]])


def test_mutating_dictionary_invalidates_cached_model() -> None:
    dictionary = np.eye(2)
    coder = SparseCoder(dictionary)
    assert coder.transform([[3, 1]]) == pytest.approx(np.array([[3, 0]]))
    dictionary[:] = [[0, 1], [1, 0]]
    assert coder.transform([[3, 1]]) == pytest.approx(np.array([[0, 3]]))


@pytest.mark.parametrize("sparse_output", [False, True])
@pytest.mark.parametrize("split_sign", [False, True])
def test_inverse_transform_accepts_every_output_format(
    atoms: np.ndarray, signals: np.ndarray, sparse_output: bool, split_sign: bool
) -> None:
    coder = SparseCoder(atoms, transform_rms=0.02)
    codes = coder.set_params(sparse_output=sparse_output, split_sign=split_sign).transform(signals)
    assert isinstance(codes, csr_matrix if sparse_output else np.ndarray)
    assert codes.shape == (1500, 80 if split_sign else 40)
    assert (codes.min() == 0) == split_sign
    assert np.square(coder.inverse_transform(codes) - signals).mean(axis=1).max() <= 0.02**2


@pytest.mark.parametrize("algorithm", ["omp", "ormp", "lasso"])
@pytest.mark.parametrize("split_sign", [False, True])
def test_sparse_output_is_canonical_csr(
    atoms: np.ndarray, signals: np.ndarray, algorithm: str, split_sign: bool
) -> None:
    params = {"transform_algorithm": algorithm, "transform_alpha": 0.1, "split_sign": split_sign}
    for estimator in [SparseCoder(atoms, **params), DictionaryLearning(max_iter=1, **params)]:
        expected = csr_matrix(estimator.fit(signals).transform(signals))
        codes = estimator.set_params(sparse_output=True).transform(signals)
        for name in ["indptr", "indices", "data"]:
            np.testing.assert_array_equal(
                getattr(codes, name), getattr(expected, name), strict=True
            )


def create_read_only_memory_map(rows: np.ndarray) -> np.ndarray:
    np.save("rows.npy", rows)
    return np.load("rows.npy", mmap_mode="r")


CONVERSIONS: dict[str, tuple[Callable[[np.ndarray], Any], type]] = {
    "list": (np.ndarray.tolist, np.float64),
    "fortran": (np.asfortranarray, np.float64),
    "strided": (lambda rows: rows.repeat(2, axis=1)[::-1].copy()[::-1, ::2], np.float64),
    "unaligned": (lambda r: np.ndarray(r.shape, float, b"." + r.tobytes(), 1), np.float64),
    "read-only": (lambda rows: np.ndarray(rows.shape, float, rows.tobytes()), np.float64),
    "memory map": (create_read_only_memory_map, np.float64),
    "big-endian": (lambda rows: rows.astype(">f8"), np.float64),
    "int16": (lambda rows: rows.astype(np.int16), np.float64),
    "float16": (lambda rows: rows.astype(np.float16), np.float64),
    "long double": (lambda rows: rows.astype(np.longdouble), np.float64),
    "object": (lambda rows: rows.astype(object), np.float64),
    "float32": (lambda rows: rows.astype(np.float32), np.float32),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_codes_do_not_depend_on_array_layout_or_dtype(
    atoms: np.ndarray, signals: np.ndarray, conversion: str
) -> None:
    rows = np.round(100 * signals[:50])
    convert, dtype = CONVERSIONS[conversion]
    codes = SparseCoder(atoms).transform(convert(rows))
    assert codes.dtype == dtype
    assert np.array_equal(codes, SparseCoder(atoms).transform(rows.astype(dtype)))
    assert DictionaryLearning(max_iter=1).fit(convert(rows)).components_.dtype == dtype


def test_tls_server_matches_embedded_server(
    signals: np.ndarray, remote_options: dict[str, str]
) -> None:
    embedded = DictionaryLearning(max_iter=3).fit(signals)
    remote = DictionaryLearning(max_iter=3, **remote_options).fit(signals)
    assert np.array_equal(embedded.components_, remote.components_)
    assert np.array_equal(embedded.transform(signals), remote.transform(signals))
