"""The benchmark cases: one function per kind of case, and `CASES`, which names each table row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np

from . import baselines, binaries
from .report import SCALE_COLUMNS, TableRow, compare_timings, format_duration
from .workload import (
    Matrix,
    SolverResult,
    SyntheticWorkloadSpec,
    Workload,
    normalize_rows,
    sample_patches,
)

TRAINING_SIGNAL_COUNT = 51_005
MAX_EPOCHS = 60
OMP_BASELINES = {"`spams.omp`": baselines.run_spams_omp, "scikit-learn": baselines.run_sklearn_omp}


@dataclass(frozen=True)
class CaseConfig:
    image_path: Path
    directory: Path
    """An empty temporary directory, deleted after the case."""
    round_count: int


@cache
def learn_reference_atoms(image_path: Path) -> Matrix:
    """Learns 256 atoms with SPAMS, so that the dictionary is independent of Sparseveil."""
    signals = sample_patches(image_path, TRAINING_SIGNAL_COUNT)
    return baselines.run_spams_train(signals, 256, 5, 200)[1]


@dataclass(frozen=True)
class PatchWorkloadSpec:
    """The parameters of a workload of image patches, coded with the reference dictionary."""

    signal_count: int
    sparsity: int | None
    rms: float | None = None
    bits: int = 32

    def create_workload(self, image_path: Path) -> Workload:
        dtype = f"float{self.bits}"
        signals = sample_patches(image_path, self.signal_count).astype(dtype, copy=False)
        atoms = normalize_rows(learn_reference_atoms(image_path).astype(dtype))
        return Workload(signals, atoms, self.sparsity, self.rms)


WorkloadSpec = PatchWorkloadSpec | SyntheticWorkloadSpec


def benchmark_kernel(
    spec: WorkloadSpec,
    config: CaseConfig,
    pursuit: str = "omp",
    simd: str | None = None,
    baseline: str = "`spams.omp`",
) -> TableRow:
    workload = spec.create_workload(config.image_path)
    # Both implementations report the minimum over `repeat_count` runs. A low `flop_count` gets
    # a higher `repeat_count`, because short timings have more variance.
    flop_count = workload.signals.size * len(workload.atoms)
    repeat_count = 30 if flop_count < 1e8 else 2 if flop_count < 1e10 else 1
    round_count = config.round_count if flop_count < 1e11 else 1
    kernel = binaries.KernelRunner(config.directory, workload)
    run_sparseveil = partial(kernel.run_solver, pursuit=pursuit, simd=simd, repeats=repeat_count)
    run_baseline = partial(OMP_BASELINES[baseline], workload, repeat_count)
    label = f"{pursuit.upper()}, {workload}" + (f", limited to {simd.upper()}" if simd else "")
    return compare_timings(label, run_sparseveil, baseline, run_baseline, round_count)


def benchmark_threads(spec: WorkloadSpec, config: CaseConfig) -> TableRow:
    workload = spec.create_workload(config.image_path)
    run = partial(binaries.KernelRunner(config.directory, workload).run_solver, repeats=3)
    label = f"OMP, {workload}"
    return compare_timings(label, run, "Sparseveil, 1 thread", partial(run, 1), config.round_count)


def benchmark_encoding(spec: WorkloadSpec, config: CaseConfig) -> TableRow:
    workload = spec.create_workload(config.image_path)
    with binaries.start_server_and_agent(config.directory) as agent:
        agent.import_atoms(workload.atoms)
        signals_path = agent.save_array("signals", workload.signals)
        run_agent = partial(agent.measure_encoding, signals_path, workload.sparsity)
        run_baseline = partial(baselines.run_spams_omp, workload)
        label = f"end-to-end `encode`, {workload}"
        return compare_timings(label, run_agent, "`spams.omp`", run_baseline, config.round_count)


def benchmark_online_learning(pursuit: str, config: CaseConfig) -> TableRow:
    """Times online learning until it reaches the RMS error of 1,000 `spams.trainDL` batches.

    Both dictionaries are evaluated with `spams.omp`.
    """
    signals = sample_patches(config.image_path, TRAINING_SIGNAL_COUNT)

    def evaluate_atoms(seconds: float, atoms: Matrix) -> SolverResult:
        return replace(baselines.run_spams_omp(Workload(signals, atoms, 5)), seconds=seconds)

    def run_baseline() -> SolverResult:
        return evaluate_atoms(*baselines.run_spams_train(signals, 256, 5, 1000))

    with binaries.start_server_and_agent(config.directory) as agent:
        learn = partial(
            agent.measure_learning, agent.save_array("signals", signals), method="online"
        )

        def run_sparseveil(epoch_count: int) -> SolverResult:
            return evaluate_atoms(*learn(pursuit=pursuit, iterations=epoch_count))

        target_rms = run_baseline().rms
        epoch_count = 1
        while run_sparseveil(epoch_count).rms > target_rms and epoch_count < MAX_EPOCHS:
            epoch_count += 1 + epoch_count // 8
        label = (
            f"end-to-end `learn --method online --pursuit {pursuit} --iterations {epoch_count}`, "
            f"{len(signals):,} signals, 64×256, T = 5, f32"
        )
        baseline_name = "`spams.trainDL`, 1,000 batches"
        return compare_timings(
            label,
            partial(run_sparseveil, epoch_count),
            baseline_name,
            run_baseline,
            config.round_count,
        )


def benchmark_iteration(method: str, config: CaseConfig) -> TableRow:
    """Times one iteration of `method` in f64, dictlearn's only precision, excluding Numba's JIT."""
    workload = PatchWorkloadSpec(TRAINING_SIGNAL_COUNT, 5, bits=64).create_workload(
        config.image_path
    )
    candidates = np.unique(workload.signals[:2000][workload.signals[:2000].any(axis=1)], axis=0)
    initial_atoms = normalize_rows(np.random.default_rng(0).permutation(candidates)[:256])
    workload = replace(workload, atoms=initial_atoms)
    kernel = binaries.KernelRunner(config.directory, workload)
    run_sparseveil = partial(kernel.run_solver, method=method, repeats=2)
    run_baseline = baselines.create_dictlearn_benchmark(workload, method, repeat_count=2)
    label = f"one iteration of `{method}`, {workload}"
    return compare_timings(label, run_sparseveil, "dictlearn", run_baseline, config.round_count)


def benchmark_scaling(
    spec: WorkloadSpec, config: CaseConfig, method: str | None = None
) -> TableRow:
    """Times one epoch of `method`, or `encode` if None, on 10 % and 100 % of the signals."""
    workload = spec.create_workload(config.image_path)
    with binaries.start_server_and_agent(config.directory) as agent:

        def run_command(signals: Path) -> tuple[float, float]:
            if method:
                arguments = agent.prepare_learn_arguments(signals, method=method, iterations=1)
            else:
                arguments = agent.prepare_encode_arguments(signals, workload.sparsity)
            return agent.measure_time_and_memory(arguments)

        agent.import_atoms(workload.atoms)
        subset_path = agent.save_array("subset", workload.signals[: len(workload.signals) // 10])
        full_path = agent.save_array("full", workload.signals)
        subset_seconds = median(run_command(subset_path)[0] for _ in range(config.round_count))
        full_seconds, peak = run_command(full_path)
        peaks = [f"{mib:.0f} MiB" for mib in (peak, binaries.read_peak_memory_mib(agent.server))]
    times = [format_duration(subset_seconds), format_duration(full_seconds)]
    ratio = f"{full_seconds / subset_seconds:.2f}×"
    command = f"learn --method {method} --iterations 1" if method else "encode"
    return TableRow(SCALE_COLUMNS, [f"end-to-end `{command}`, {workload}", *times, ratio, *peaks])


CASES: dict[str, Callable[[CaseConfig], TableRow]] = {
    **{
        f"{pursuit}-f{bits}-t{sparsity}": partial(
            benchmark_kernel, PatchWorkloadSpec(200_000, sparsity, bits=bits), pursuit=pursuit
        )
        for pursuit in ("omp", "ormp")
        for bits in (32, 64)
        for sparsity in (5, 10)
    },
    **{
        f"{pursuit}-rms{rms}": partial(
            benchmark_kernel, PatchWorkloadSpec(200_000, None, rms), pursuit=pursuit
        )
        for pursuit in ("omp", "ormp")
        for rms in (3, 10)
    },
    **{
        f"avx2-f{bits}": partial(
            benchmark_kernel, PatchWorkloadSpec(200_000, 5, bits=bits), simd="avx2"
        )
        for bits in (32, 64)
    },
    "threads": partial(benchmark_threads, PatchWorkloadSpec(200_000, 5)),
    "sklearn": partial(benchmark_kernel, PatchWorkloadSpec(4096, 5), baseline="scikit-learn"),
    "shape-30x60": partial(benchmark_kernel, SyntheticWorkloadSpec(500_000, 30, 60, 4)),
    "shape-100x333": partial(benchmark_kernel, SyntheticWorkloadSpec(100_000, 100, 333, 10)),
    "shape-256x1024": partial(benchmark_kernel, SyntheticWorkloadSpec(10_000, 256, 1024, 32)),
    "shape-768x4096": partial(benchmark_kernel, SyntheticWorkloadSpec(4_000, 768, 4096, 32)),
    "few-30x60": partial(benchmark_kernel, SyntheticWorkloadSpec(100, 30, 60, 4)),
    "few-64x256": partial(benchmark_kernel, PatchWorkloadSpec(100, 5)),
    "few-256x1024": partial(benchmark_kernel, SyntheticWorkloadSpec(100, 256, 1024, 32)),
    "few-768x4096": partial(benchmark_kernel, SyntheticWorkloadSpec(100, 768, 4096, 32)),
    "many-64x256": partial(benchmark_kernel, PatchWorkloadSpec(10_000_000, 5)),
    **{
        f"encode-t{sparsity}": partial(benchmark_encoding, PatchWorkloadSpec(1_000_000, sparsity))
        for sparsity in (5, 8, 12)
    },
    "encode-few": partial(benchmark_encoding, PatchWorkloadSpec(100, 5)),
    **{
        f"online-{pursuit}": partial(benchmark_online_learning, pursuit)
        for pursuit in ("omp", "ormp")
    },
    **{
        f"learn-{method}": partial(benchmark_iteration, method)
        for method in baselines.DICTLEARN_METHODS
    },
    "scale-64": partial(benchmark_scaling, PatchWorkloadSpec(10_000_000, 5)),
    "scale-768": partial(benchmark_scaling, SyntheticWorkloadSpec(1_000_000, 768, 4096, 5)),
    **{
        f"scale-{method}": partial(
            benchmark_scaling, PatchWorkloadSpec(4_000_000, 5), method=method
        )
        for method in ("online", "mod")
    },
}
