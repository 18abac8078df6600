"""Paired timing of two implementations, and formatting of the results as Markdown rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .workload import SolverResult

SPEED_COLUMNS = (
    "Row",
    "Workload",
    "Sparseveil",
    "RMSE (atoms)",
    "Baseline",
    "Time",
    "RMSE (atoms)",
    "Ratio",
)
SCALE_COLUMNS = ("Row", "Workload", "10 % input", "Full input", "Ratio", "Agent RSS", "Server RSS")

# Idle OpenMP threads busy-wait briefly, and would compete for cores with the next run.
COOLDOWN_SECONDS = 0.1


@dataclass(frozen=True)
class TableRow:
    columns: tuple[str, ...]
    cells: list[str]
    """The row's formatted cells, excluding the first column (the case name)."""


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def compare_timings(
    label: str,
    run_sparseveil: Callable[[], SolverResult],
    baseline_name: str,
    run_baseline: Callable[[], SolverResult],
    round_count: int,
) -> TableRow:
    """Alternates `run_sparseveil` and `run_baseline` for `round_count` rounds.

    Returns a table row with both median times and the median per-round speedup.
    """

    def run_after_cooldown(benchmark: Callable[[], SolverResult]) -> SolverResult:
        time.sleep(COOLDOWN_SECONDS)
        return benchmark()

    def summarize_runs(runs: tuple[SolverResult, ...]) -> list[str]:
        error = f"{median(run.rms for run in runs):.4g} ({runs[-1].atoms_per_signal:.2f})"
        return [format_duration(median(run.seconds for run in runs)), error]

    pairs = [
        (run_after_cooldown(run_sparseveil), run_after_cooldown(run_baseline))
        for _ in range(round_count)
    ]
    ratio = median(baseline.seconds / sparseveil.seconds for sparseveil, baseline in pairs)
    sparseveil_cells, baseline_cells = map(summarize_runs, zip(*pairs, strict=True))
    cells = [label, *sparseveil_cells, baseline_name, *baseline_cells, f"{ratio:.2f}×"]
    return TableRow(SPEED_COLUMNS, cells)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(columns: tuple[str, ...]) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))
