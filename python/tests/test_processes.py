"""Tests thread counts, forked processes, SIGINT handling and progress reporting."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pytest

from sparseveil import (
    DictionaryLearning,
    SparseClassifier,
    SparseCoder,
    _context,
    compress,
    decode,
    denoise,
    learn_pictures,
)


def run_all_tasks(options: dict[str, str]) -> list[np.ndarray]:
    """Runs each task on an input that is large enough to use multiple threads."""
    rows = np.random.default_rng(0).standard_normal((20_000, 64))
    learner = DictionaryLearning(max_iter=1, **options).fit(rows).partial_fit(rows[:1000])
    learner.save(f"model-{os.getpid()}")
    learner = DictionaryLearning.load(f"model-{os.getpid()}", **options)
    classifier = SparseClassifier(n_iter=1, **options).fit(rows[:2000], rows[:2000, 0] > 0)
    image = np.add.outer(np.arange(512), np.arange(512) ** 2).astype(np.uint8)
    model = learn_pictures(image, max_iter=1, **options)
    decoded = decode(compress(image, model, psnr=25), model)
    return [
        learner.transform(rows)[:9],
        classifier.predict_proba(rows)[:9],
        decoded,
        denoise(image[:99, :99]),
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("is_remote", [False, True])
def test_parent_and_child_run_tasks_after_fork(
    is_remote: bool, remote_options: dict[str, str]
) -> None:
    options = remote_options if is_remote else {}
    expected = run_all_tasks(options)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        actual = pool.apply_async(run_all_tasks, [options]).get(120)
    assert all(map(np.array_equal, expected, actual))
    assert DictionaryLearning(max_iter=1, **options).fit(np.eye(3)).n_components_ == 3


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_joblib_workers_transform_with_fitted_model(signals: np.ndarray, backend: str) -> None:
    learner = DictionaryLearning(max_iter=1).fit(signals)
    parallel = joblib.Parallel(2, backend=backend, max_nbytes=1000)
    chunks = parallel(joblib.delayed(learner.transform)(chunk) for chunk in np.split(signals, 6))
    assert np.allclose(np.vstack(chunks), learner.transform(signals), rtol=0, atol=1e-12)


@pytest.mark.parametrize("is_remote", [False, True])
def test_fit_releases_gil_and_stops_on_sigint(
    signals: np.ndarray,
    is_remote: bool,
    remote_options: dict[str, str],
    run_agent: Callable[[str], Any],
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    flags = "--server {server} --token-file {token_file} --ca {ca}".format(**remote_options)
    initial_jobs = run_agent(f"jobs list {flags}")
    learner = DictionaryLearning(500, max_iter=100_000, **(remote_options if is_remote else {}))
    is_learning = threading.Event()

    def record_progress(_: object, stage: str, *counts: int) -> None:
        if stage == "learning":
            is_learning.set()

    def send_sigint() -> None:
        is_learning.wait()
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(_context.ProgressReporter, "report_progress", record_progress)
    # Python installs no SIGINT handler in a background process.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=send_sigint, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        learner.fit(signals)
    assert not hasattr(learner, "components_")
    assert run_agent(f"jobs list {flags}") == initial_jobs
    assert learner.set_params(max_iter=1).fit(signals).n_iter_ == 1
    assert run_agent(f"jobs list {flags}") == initial_jobs


THREAD_COUNT_SCRIPT = """
import os, numpy, sparseveil
initial_count = len(os.listdir("/proc/self/task"))
sparseveil.denoise(numpy.zeros((16, 16)), 1, n_jobs={n_jobs})
print(len(os.listdir("/proc/self/task")) - initial_count)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize(
    ("variables", "n_jobs", "expected"),
    [
        ({"OMP_NUM_THREADS": "1"}, None, 1),
        ({"OMP_NUM_THREADS": "7,2"}, None, 7),
        ({"OMP_NUM_THREADS": "1"}, 3, 3),
        ({"OMP_NUM_THREADS": "1", "SPARSEVEIL_THREADS": "4"}, None, 4),
        ({"OMP_NUM_THREADS": "1", "SPARSEVEIL_CONFIG": "agent.toml"}, None, 5),
    ],
    ids=str,
)
def test_omp_num_threads_is_the_default_thread_count(
    variables: dict[str, str], n_jobs: int | None, expected: int
) -> None:
    Path("agent.toml").write_text("threads = 5")
    command = [sys.executable, "-c", THREAD_COUNT_SCRIPT.format(n_jobs=n_jobs)]
    assert int(subprocess.check_output(command, env=os.environ | variables)) == expected


def test_c_contiguous_floats_are_not_copied() -> None:
    rows = np.zeros((20_000, 64), np.float32)
    coder = SparseCoder(np.eye(64), sparse_output=True).fit(rows)
    tracemalloc.start()
    coder.transform(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 5


def test_verbose_enables_progress_bar(
    signals: np.ndarray, capfd: pytest.CaptureFixture[str]
) -> None:
    DictionaryLearning(max_iter=7).fit(signals)
    assert capfd.readouterr() == ("", "")
    DictionaryLearning(max_iter=7, verbose=True).fit(signals)
    assert "7/7" in capfd.readouterr().err


@pytest.mark.parametrize("front_end", ["terminal", "notebook"])
def test_interactive_session_enables_progress_bar(
    signals: np.ndarray,
    front_end: str,
    capsys: pytest.CaptureFixture[str],
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr(_context, "PROGRESS_DELAY_SECONDS", 0)
    if front_end == "terminal":
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    DictionaryLearning(max_iter=7).fit(signals)
    assert "learning" in capsys.readouterr().err
