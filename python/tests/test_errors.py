"""Tests that errors are standard exceptions whose messages name the Python parameters."""

import socket
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from sparseveil import DictionaryLearning, SparseCoder, WrongKeyError


@pytest.mark.parametrize(
    ("params", "pattern"),
    [
        ({"positive_code": True}, "positive_code=True .* non-negative"),
        ({"positive_dict": True}, "positive_dict=True .* non-negative"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 2000}, "2000 atoms"),
        ({"n_components": 10**30}, "n_components"),
        ({"n_components": 3, "dict_init": np.eye(24)}, "n_components is 3"),
        ({"dict_init": np.eye(5)}, "5×5"),
        ({"dict_init": np.zeros((2, 24))}, "zero"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"alpha": 1, "method": "ksvd"}, "online"),
        ({"method": "lars"}, "method must be one of"),
        ({"max_iter": -1}, "max_iter"),
        ({"random_state": -1}, "random_state"),
        ({"transform_algorithm": "threshold"}, "transform_algorithm must be one of"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_jobs": 10**6}, "n_jobs"),
        ({"server": "not a url"}, "not a url"),
    ],
    ids=str,
)
def test_error_names_invalid_parameter(
    signals: np.ndarray, params: dict[str, Any], pattern: str
) -> None:
    with pytest.raises(ValueError, match=pattern):
        DictionaryLearning(**params).fit(signals)


def test_invalid_signals_are_rejected(atoms: np.ndarray, signals: np.ndarray) -> None:
    coder = SparseCoder(atoms)
    with pytest.raises(ValueError, match="Complex"):
        coder.transform(signals * 1j)
    with pytest.raises(ValueError, match="one atom per row"):
        SparseCoder(atoms.T).transform(signals)
    with pytest.raises(ValueError, match="zero"):
        DictionaryLearning().fit(0 * signals)
    with pytest.raises(ValueError, match="cannot reach an rms"):
        SparseCoder(atoms[:2], transform_rms=1e-3).transform(signals)
    signals[1234, 7] = np.nan
    with pytest.raises(ValueError, match=r"row 123\d, column \d.*NaN"):
        coder.transform(signals)


def test_failed_partial_fit_preserves_model(signals: np.ndarray) -> None:
    learner = DictionaryLearning(max_iter=1).fit(signals)
    expected = learner.transform(signals)
    with pytest.raises(ValueError, match="NaN"):
        learner.partial_fit(signals * np.nan)
    assert np.array_equal(learner.transform(signals), expected)


def test_error_names_missing_file(signals: np.ndarray) -> None:
    with pytest.raises(WrongKeyError, match="no key at missing"):
        DictionaryLearning(key="missing").fit(signals)
    with pytest.raises(FileNotFoundError, match="missing"):
        DictionaryLearning(server="https://127.0.0.1", token_file="missing").fit(signals)


def test_hint_names_keyword_and_leaves_path_unchanged(signals: np.ndarray) -> None:
    learner = DictionaryLearning(max_iter=1).fit(signals)
    for path in ["my--case.npy", "my--force.npy"]:
        learner.save(path)
        with pytest.raises(ValueError, match="force=True") as error:
            learner.save(path)
        assert str(error.value).startswith(f"{path} ")


def test_error_names_invalid_variable(signals: np.ndarray, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SPARSEVEIL_THREADS", "0")
    with pytest.raises(ValueError, match='SPARSEVEIL_THREADS must be between 1 and 65535, got "0"'):
        DictionaryLearning().fit(signals)


def test_connection_error_names_cause(signals: np.ndarray, remote_options: dict[str, str]) -> None:
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="cannot reach"):
            DictionaryLearning(server=f"http://127.0.0.1:{bound_socket.getsockname()[1]}").fit(
                signals
            )
    with pytest.raises(ConnectionError, match="ca="):
        DictionaryLearning(**remote_options | {"ca": None}).fit(signals)
    Path("token").write_text("wrong")
    with pytest.raises(ValueError, match="token"):
        DictionaryLearning(**remote_options | {"token_file": "token"}).fit(signals)
