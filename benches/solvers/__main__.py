"""Benchmarks Sparseveil against baseline solvers on two threads, and prints Markdown tables.

The rows with ten million signals need 8 GB of memory and 4 GB in TMPDIR.
"""

import argparse
import platform
import re
import tempfile
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from .binaries import ROOT
from .cases import CASES, CaseConfig
from .report import print_header, print_row


def describe_environment(image_path: Path, round_count: int) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    baselines = ", ".join(
        f"{name} {version(name)}" for name in ("spams-bin", "dictlearn", "numba", "scikit-learn")
    )
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    return (
        f"{cpu[1] if cpu else platform.machine()}, two threads, patches of {image_path.name}, "
        f"medians of {round_count} paired rounds. "
        f"Baselines: {baselines}; OpenBLAS on {', '.join(kernels)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run", description=__doc__, epilog="Rows: " + " ".join(CASES)
    )
    parser.add_argument(
        "image", nargs="?", type=Path, default=ROOT / "crates/local-agent/assets/camera.png"
    )
    parser.add_argument(
        "--rows", nargs="+", default=["*"], metavar="NAME", help="such as threads or 'encode-*'"
    )
    parser.add_argument("--rounds", type=int, default=3, help="paired runs per row (default: 3)")
    arguments = parser.parse_args()
    for pattern in arguments.rows:
        if not any(fnmatch(name, pattern) for name in CASES):
            parser.error(f"no row matches {pattern}")

    print(describe_environment(arguments.image, arguments.rounds))
    columns: tuple[str, ...] = ()
    for name, run_case in CASES.items():
        if not any(fnmatch(name, pattern) for pattern in arguments.rows):
            continue
        with tempfile.TemporaryDirectory() as directory:
            row = run_case(CaseConfig(arguments.image, Path(directory), arguments.rounds))
        if row.columns != columns:
            columns = row.columns
            print_header(columns)
        print_row(name, *row.cells)


main()
