"""Benchmarks the Python `transform` against SPAMS on two threads, and prints a Markdown table.

Sparseveil's time includes encryption, the embedded server and verification of its responses.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import spams
from solvers.baselines import evaluate_codes, measure_min_time, run_spams_omp
from solvers.binaries import ROOT
from solvers.cases import PatchWorkloadSpec
from solvers.report import (
    SPEED_COLUMNS,
    TableRow,
    compare_timings,
    format_duration,
    print_header,
    print_row,
)
from solvers.workload import THREAD_COUNT, SolverResult, Workload

from sparseveil import DictionaryLearning


def create_transformer(workload: Workload, **parameters: object) -> DictionaryLearning:
    estimator = DictionaryLearning(
        dict_init=workload.atoms, max_iter=0, n_jobs=THREAD_COUNT, verbose=False
    )
    return estimator.fit(workload.atoms).set_params(**{"sparse_output": True} | parameters)


def measure_transform(estimator: DictionaryLearning, workload: Workload) -> SolverResult:
    seconds, codes = measure_min_time(1, lambda: estimator.transform(workload.signals))
    return evaluate_codes(seconds, workload, codes)


def benchmark_omp(workload: Workload, round_count: int) -> TableRow:
    estimator = create_transformer(workload, transform_n_nonzero_coefs=workload.sparsity)
    run_sparseveil = partial(measure_transform, estimator, workload)
    run_baseline = partial(run_spams_omp, workload)
    return compare_timings(str(workload), run_sparseveil, "`spams.omp`", run_baseline, round_count)


def benchmark_lasso(workload: Workload, alpha: float, round_count: int) -> TableRow:
    def run_baseline() -> SolverResult:
        settings = {"lambda1": alpha, "numThreads": THREAD_COUNT}
        seconds, codes = measure_min_time(
            1, lambda: spams.lasso(workload.signals.T, workload.atoms.T, **settings)
        )
        return evaluate_codes(seconds, workload, codes.T)

    estimator = create_transformer(
        workload, transform_algorithm="lasso_lars", transform_alpha=alpha
    )
    label = f"{len(workload.signals):,} signals, 64×256, α = {alpha}, {workload.precision}"
    run_sparseveil = partial(measure_transform, estimator, workload)
    return compare_timings(label, run_sparseveil, "`spams.lasso`", run_baseline, round_count)


def benchmark_small_batch(workload: Workload) -> str:
    estimator = create_transformer(
        workload, transform_n_nonzero_coefs=workload.sparsity, sparse_output=False
    )
    times = sorted(
        measure_min_time(1, lambda: estimator.transform(workload.signals))[0] for _ in range(500)
    )
    median_time = format_duration(median(times))
    p99_time = format_duration(times[-5])
    return f"A call on {workload}: median {median_time}, 99th percentile {p99_time}."


def main() -> None:
    parser = argparse.ArgumentParser("benches/run package", description=__doc__)
    default_image = ROOT / "crates/local-agent/assets/camera.png"
    parser.add_argument("image", nargs="?", type=Path, default=default_image)
    parser.add_argument("--rounds", type=int, default=5, help="paired runs per row (default: 5)")
    arguments = parser.parse_args()
    image_path = arguments.image
    round_count = arguments.rounds

    print(f"Patches of {image_path.name}, sparse output, medians of {round_count} paired rounds.")
    print_header(SPEED_COLUMNS)
    for bits in (32, 64):
        workload = PatchWorkloadSpec(250_000, 5, bits=bits).create_workload(image_path)
        print_row("OMP", *benchmark_omp(workload, round_count).cells)
    for signal_count, alpha, bits in [(100_000, 40, 32), (100_000, 40, 64), (20_000, 5, 32)]:
        workload = PatchWorkloadSpec(signal_count, None, bits=bits).create_workload(image_path)
        print_row("Lasso", *benchmark_lasso(workload, alpha, round_count).cells)
    for bits in (32, 64):
        workload = PatchWorkloadSpec(10, 5, bits=bits).create_workload(image_path)
        print(f"\n{benchmark_small_batch(workload)}")


with tempfile.TemporaryDirectory() as directory:
    os.environ["XDG_CONFIG_HOME"] = directory
    main()
