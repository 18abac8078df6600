"""Measures accuracy over random 50/50 splits, against two scikit-learn classifiers."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from agent import RELEASE_DIR, AgentRunner
from numpy.typing import NDArray
from PIL import Image
from sklearn import datasets
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

COLUMNS = ("Data", "Sparseveil", "Nearest neighbor", "SVM", "Mismatches with plaintext")
SPLIT_COUNT = 10

Array = NDArray[Any]
# A callback `(indices, path)` that writes the samples at `indices` to `path`.
SaveFunction = Callable[[Array, Path], None]


def save_images(files: list[Path], indices: Array, directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    for file in (files[index] for index in indices):
        (directory / file.parent.name).mkdir(parents=True, exist_ok=True)
        (directory / file.parent.name / file.name).symlink_to(file)


def save_table(samples: Array, labels: Array, indices: Array, path: Path) -> None:
    header = ",".join([*(f"x{column}" for column in range(samples.shape[1])), "label"])
    np.savetxt(path, np.c_[samples, labels][indices], "%.9g", ",", header=header, comments="")


def measure_accuracy(
    agent: AgentRunner, name: str, samples: Array, labels: Array, save_subset: SaveFunction
) -> list[str]:
    paths = [agent.directory / f"{name}-{part}" for part in ("training", "test")]
    scores = []
    mismatch_count = 0
    prediction_count = 0
    splits = StratifiedShuffleSplit(SPLIT_COUNT, test_size=0.5, random_state=0)
    for training, test in splits.split(samples, labels):
        save_subset(training, paths[0])
        save_subset(test, paths[1])
        agent.run_command(f"classify train {paths[0].name} -o model --force")
        predictions = agent.run_command(f"classify predict {paths[1].name} -m model").report
        score = [
            np.mean([prediction["label"] == prediction["truth"] for prediction in predictions])
        ]
        for baseline in (KNeighborsClassifier(1), SVC(C=10)):
            pipeline = make_pipeline(MinMaxScaler(), baseline)
            pipeline.fit(samples[training], labels[training])
            score.append(pipeline.score(samples[test], labels[test]))
        scores.append(score)
        mismatch_count += int(
            subprocess.check_output([RELEASE_DIR / "examples/plaintext_decisions", *paths])
        )
        prediction_count += len(test)
    accuracies = (f"{100 * mean:.1f} %" for mean in np.mean(scores, axis=0))
    return [name, *accuracies, f"{mismatch_count} of {prediction_count:,}"]


def run_benchmark(agent: AgentRunner, directories: list[Path]) -> Iterator[list[str]]:
    for directory in directories:
        files = sorted(directory.glob("*/*"))
        pixels = np.array([np.ravel(Image.open(file)) for file in files])
        labels = np.array([file.parent.name for file in files])
        yield measure_accuracy(agent, directory.name, pixels, labels, partial(save_images, files))
    for name in ("digits", "wine", "iris", "breast_cancer"):
        samples, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield measure_accuracy(agent, name, samples, labels, partial(save_table, samples, labels))
