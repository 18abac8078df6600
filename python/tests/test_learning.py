import numpy as np
import pytest

from sparseveil import DictionaryLearning


def count_recovered_atoms(true_atoms: np.ndarray, learner: DictionaryLearning) -> int:
    return int((np.abs(true_atoms @ learner.components_.T).max(axis=1) > 0.99).sum())


@pytest.mark.parametrize("method", ["ksvd", "approx-ksvd", "mod", "online"])
def test_fit_recovers_true_atoms(atoms: np.ndarray, signals: np.ndarray, method: str) -> None:
    learner = DictionaryLearning(40, method=method, transform_n_nonzero_coefs=3).fit(signals)
    assert count_recovered_atoms(atoms, learner) >= 32
    assert np.linalg.norm(learner.components_, axis=1) == pytest.approx(1)
    assert learner.n_iter_ == len(learner.error_) == 50
    assert learner.error_[-1] < 0.7 * learner.error_[0]


def test_fit_with_alpha_recovers_true_atoms(atoms: np.ndarray, signals: np.ndarray) -> None:
    assert count_recovered_atoms(atoms, DictionaryLearning(40, alpha=0.2).fit(signals)) >= 32


def test_partial_fit_recovers_true_atoms(atoms: np.ndarray, signals: np.ndarray) -> None:
    learner = DictionaryLearning(40, transform_n_nonzero_coefs=3)
    for batch in np.split(signals, 10) * 10:
        learner.partial_fit(batch)
    assert count_recovered_atoms(atoms, learner) >= 28
    assert learner.n_iter_ == 100


def test_atoms_depend_on_seed_but_not_on_thread_count(signals: np.ndarray) -> None:
    def learn_atoms(seed: int, n_jobs: int) -> np.ndarray:
        learner = DictionaryLearning(max_iter=2, random_state=seed, n_jobs=n_jobs)
        return learner.fit(signals).components_

    assert np.array_equal(learn_atoms(1, 1), learn_atoms(1, 3))
    assert not np.allclose(learn_atoms(1, -1), learn_atoms(2, -1))


def test_tol_stops_before_max_iter(signals: np.ndarray) -> None:
    assert 1 < DictionaryLearning(tol=0.01).fit(signals).n_iter_ < 50


def test_zero_iterations_return_normalized_dict_init(
    atoms: np.ndarray, signals: np.ndarray
) -> None:
    learner = DictionaryLearning(dict_init=5 * atoms, max_iter=0).fit(signals)
    assert np.abs(learner.components_ - atoms).max() < 1e-14
