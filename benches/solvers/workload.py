"""The input that Sparseveil and a baseline both receive, and the result of a timed run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

THREAD_COUNT = 2

Matrix = NDArray[Any]


@dataclass(frozen=True)
class Workload:
    """A solver's input: signals and unit-norm atoms as rows of one dtype, and a stop condition."""

    signals: Matrix
    atoms: Matrix
    sparsity: int | None = None
    rms: float | None = None

    @property
    def precision(self) -> str:
        return f"f{8 * self.signals.itemsize}"

    def __str__(self) -> str:
        stop_condition = f"T = {self.sparsity}" if self.sparsity else f"rms {self.rms:g}"
        atom_count, signal_length = self.atoms.shape
        shape = f"{signal_length}×{atom_count}"
        return f"{len(self.signals):,} signals, {shape}, {stop_condition}, {self.precision}"


@dataclass(frozen=True)
class SolverResult:
    seconds: float
    rms: float
    """The RMS reconstruction error per sample."""
    atoms_per_signal: float


def sample_patches(image_path: Path, signal_count: int, patch_size: int = 8) -> Matrix:
    """Returns `signal_count` zero-mean patches at seeded random offsets in the image.

    Patches repeat only if `signal_count` exceeds the number of distinct offsets.
    """
    pixels = np.asarray(Image.open(image_path).convert("L"), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (patch_size, patch_size))
    indices = np.random.default_rng(0).permutation(windows.shape[0] * windows.shape[1])
    rows = windows[np.divmod(indices[:signal_count], windows.shape[1])].reshape(-1, patch_size**2)
    return np.resize(rows - rows.mean(axis=1, keepdims=True), (signal_count, patch_size**2))


def normalize_rows(rows: Matrix) -> Matrix:
    return np.ascontiguousarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


@dataclass(frozen=True)
class SyntheticWorkloadSpec:
    """The parameters of a workload of noisy sparse combinations of Gaussian atoms.

    The workload has at most 20,000 distinct signals, repeated to reach `signal_count`.
    """

    signal_count: int
    signal_length: int
    atom_count: int
    sparsity: int

    def create_workload(self, _image_path: Path) -> Workload:
        rng = np.random.default_rng(0)
        length = self.signal_length
        atoms = normalize_rows(rng.standard_normal((self.atom_count, length), np.float32))
        distinct_count = min(self.signal_count, 20_000)
        signals = 0.01 * rng.standard_normal((distinct_count, length), np.float32)
        for _ in range(self.sparsity):
            weights = rng.standard_normal((distinct_count, 1), np.float32)
            signals += weights * atoms[rng.integers(self.atom_count, size=distinct_count)]
        return Workload(np.resize(signals, (self.signal_count, length)), atoms, self.sparsity)
