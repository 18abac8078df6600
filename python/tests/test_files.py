"""Tests pickling, and the compatibility of model files with the command line."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_iris

from sparseveil import DictionaryLearning, SparseClassifier, SparseCoder, WrongKeyError

AgentRunner = Callable[[str], Any]

GOLDEN_FILES = Path(__file__).parents[2] / "crates/local-agent/tests/golden/files-1"
GOLDEN_PICKLES = Path(__file__).parent / "golden"


def test_python_and_cli_models_are_equal_and_interchangeable(
    signals: np.ndarray, run_agent: AgentRunner
) -> None:
    np.save("rows.npy", signals)
    run_agent("learn rows.npy -o cli_model --atoms 30 --sparsity 3 --iterations 4 --seed 7")
    cli_model = DictionaryLearning.load("cli_model")
    python_model = DictionaryLearning(30, transform_n_nonzero_coefs=3, max_iter=4, random_state=7)
    python_model.fit(signals).save("python_model")
    assert np.array_equal(cli_model.components_, python_model.components_)
    assert np.array_equal(cli_model.error_, python_model.error_)

    run_agent("encode rows.npy -m python_model -o codes")
    run_agent("export codes -m python_model -o codes.npz")
    cli_codes = scipy.sparse.load_npz("codes.npz").toarray()
    assert np.array_equal(cli_codes, cli_model.transform(signals))


def test_saved_classifier_predicts_same_labels_in_cli_and_python(run_agent: AgentRunner) -> None:
    iris = load_iris()
    classifier = SparseClassifier().fit(iris.data, iris.target_names[iris.target])
    classifier.save("model")
    expected = classifier.predict(iris.data).tolist()
    np.save("rows.npy", iris.data)
    assert [row["label"] for row in run_agent("classify predict rows.npy -m model")] == expected
    assert SparseClassifier.load("model").predict(iris.data).tolist() == expected


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_files_store_column_names(signals: np.ndarray, run_agent: AgentRunner) -> None:
    table = pd.DataFrame(signals[:60, :3], columns=["ax", "ay", "az"])
    labels = np.where(table["ax"] > 0, "up", "down")
    reordered = table.iloc[:, ::-1]
    table.to_csv("table.csv", index=False)
    reordered.to_csv("reordered.csv", index=False)
    table.assign(label=labels).to_csv("labeled.csv", index=False)
    run_agent("learn table.csv -o cli.model --atoms 3 --iterations 1")
    run_agent("classify train labeled.csv -o cli.classifier")
    learner = DictionaryLearning(3, max_iter=1).fit(table).partial_fit(table)
    learner.save("python.model")
    SparseClassifier().fit(table, labels).save("python.classifier")
    for origin in ["cli", "python"]:
        for method in [
            DictionaryLearning.load(f"{origin}.model").transform,
            SparseClassifier.load(f"{origin}.classifier").predict,
        ]:
            assert np.array_equal(method(table), method(table.values))
            with pytest.raises(ValueError, match="column 0 is 'az', expected 'ax'"):
                method(reordered)

    run_agent("encode reordered.csv -m python.model -o codes")
    run_agent("export codes -m python.model -o codes.npz")
    assert scipy.sparse.load_npz("codes.npz").toarray() == pytest.approx(learner.transform(table))


def test_overwriting_model_requires_force(signals: np.ndarray) -> None:
    DictionaryLearning(3, max_iter=1).fit(signals).save("model")
    other = DictionaryLearning(4, max_iter=1).fit(signals)
    with pytest.raises(ValueError, match="force=True"):
        other.save("model")
    other.save("model", force=True)
    assert DictionaryLearning.load("model").n_components_ == 4


def test_overwriting_other_file_kind_requires_force(signals: np.ndarray) -> None:
    learner = DictionaryLearning(3, max_iter=1).fit(signals)
    classifier = SparseClassifier().fit(signals[:20], signals[:20, 0] > 0)
    for estimator in [learner, classifier]:
        Path("notes.txt").write_text("notes")
        with pytest.raises(ValueError, match=r"another kind.*force=True"):
            estimator.save("notes.txt")
        assert Path("notes.txt").read_text() == "notes"
        estimator.save("notes.txt", force=True)
        assert type(estimator).load("notes.txt").n_features_in_ == 24


@pytest.mark.parametrize("name", ["frames", "tiles", "turned", "wavelet"])
def test_image_or_waveform_model_rejects_rows(name: str) -> None:
    model = DictionaryLearning.load(GOLDEN_FILES / "models" / name, key=GOLDEN_FILES / "owner.key")
    for estimator in [model, pickle.loads(pickle.dumps(model))]:
        for method, rows in [
            (estimator.transform, model.components_),
            (estimator.partial_fit, model.components_),
            (estimator.inverse_transform, np.eye(model.n_components_)),
        ]:
            with pytest.raises(ValueError, match="not for the rows of an array"):
                method(rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_format_1_load(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SPARSEVEIL_KEY", str(GOLDEN_FILES / "owner.key"))
    golden = pickle.loads((GOLDEN_PICKLES / "estimators-1.pickle").read_bytes())
    for estimator, method, expected in golden["cases"]:
        assert getattr(estimator, method)(golden["X"]) == pytest.approx(expected, abs=1e-9)


def test_corrupted_model_is_rejected(signals: np.ndarray) -> None:
    DictionaryLearning(max_iter=1).fit(signals).save("model")
    Path("model").write_bytes(Path("model").read_bytes()[:-1])
    with pytest.raises(ValueError, match="corrupted"):
        DictionaryLearning.load("model")


def test_pickle_contains_neither_key_nor_atoms(
    signals: np.ndarray, key_path: Path, run_agent: AgentRunner
) -> None:
    learner = DictionaryLearning(max_iter=1, key=key_path).fit(signals)
    classifier = SparseClassifier(key=key_path).fit(signals, signals[:, 0] > 0)
    coder = SparseCoder(np.eye(24), key=key_path)
    expected = learner.transform(signals), classifier.predict(signals), coder.transform(signals)
    pickled = pickle.dumps((learner, classifier, coder))
    assert learner.components_[0, :2].tobytes() not in pickled
    secret = key_path.read_bytes()[-40:-8]
    assert not any(secret[start : start + 8] in pickled for start in range(len(secret) - 7))

    learner, classifier, coder = pickle.loads(pickled)
    actual = learner.transform(signals), classifier.predict(signals), coder.transform(signals)
    assert all(map(np.array_equal, expected, actual))

    run_agent("keygen -o other")
    learner, classifier, _ = pickle.loads(pickled)
    with pytest.raises(WrongKeyError, match="another key"):
        learner.set_params(key="other").transform(signals)
    with pytest.raises(WrongKeyError, match="no key at"):
        classifier.set_params(key="missing").predict(signals)


def test_joblib_hash_of_model_is_stable(signals: np.ndarray) -> None:
    learner = DictionaryLearning(max_iter=1).fit(signals)
    assert joblib.hash(learner) == joblib.hash(learner)


def test_first_fit_creates_default_key(
    signals: np.ndarray, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.delenv("SPARSEVEIL_KEY")
    first, second = (DictionaryLearning(max_iter=1).fit(signals) for _ in range(2))
    assert np.array_equal(first.components_, second.components_)
    assert caplog.text.count("back it up") == 1
    assert Path("config/sparseveil/key").stat().st_mode & 0o777 == 0o600
