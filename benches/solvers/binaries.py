"""Runs Sparseveil: the solvers through the `kernel` example, or the agent and server binaries."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .workload import THREAD_COUNT, Matrix, SolverResult, Workload

ROOT = Path(__file__).resolve().parents[2]
RELEASE_DIR = ROOT / "target" / "release"


def format_flags(**options: object) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


def read_peak_memory_mib(process: subprocess.Popen[str]) -> float:
    """Returns the peak RSS of `process` in MiB, or 0 if `process` has exited.

    Reads /proc, because the peak RSS from `wait4` includes the parent's memory.
    """
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(peak[1]) / 1024 if peak else 0.0


class KernelRunner:
    """Runs the solvers on in-memory signals. Times include precomputing the dictionary."""

    def __init__(self, directory: Path, workload: Workload) -> None:
        signals = directory / "signals.raw"
        atoms = directory / "atoms.raw"
        workload.signals.tofile(signals)
        workload.atoms.tofile(atoms)
        os.sync()
        self.command = [str(RELEASE_DIR / "examples/kernel"), str(signals), str(atoms)]
        self.command += format_flags(length=workload.atoms.shape[1], precision=workload.precision)
        self.command += format_flags(sparsity=workload.sparsity, rms=workload.rms)

    def run_solver(self, thread_count: int = THREAD_COUNT, **options: object) -> SolverResult:
        command = self.command + format_flags(threads=thread_count, **options)
        report = json.loads(subprocess.check_output(command))
        return SolverResult(report["seconds"], report["rms"], report["support"])


@dataclass
class AgentRunner:
    """Runs `local-agent` with a temporary key, against a server in a separate process."""

    directory: Path
    url: str
    server: subprocess.Popen[str]

    def build_command(self, *arguments: object) -> list[str]:
        flags = format_flags(key=self.directory / "key", server=self.url, threads=THREAD_COUNT)
        return [str(RELEASE_DIR / "local-agent"), *map(str, arguments), *flags, "--json"]

    def run_command(self, *arguments: object) -> tuple[float, Any]:
        """Runs `local-agent` with `arguments`; returns the elapsed seconds and the JSON report."""
        start = time.perf_counter()
        process = subprocess.run(
            self.build_command(*arguments), capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(process.stderr)
        return seconds, json.loads(process.stdout)

    def save_array(self, name: str, rows: Matrix) -> Path:
        path = self.directory / f"{name}.npy"
        np.save(path, rows)
        os.sync()
        return path

    def import_atoms(self, atoms: Matrix) -> None:
        """Creates the model file for `encode`, with `atoms` as its dictionary and no training."""
        path = self.save_array("atoms", atoms)
        flags = format_flags(init=path, iterations=0)
        self.run_command("learn", path, "-o", self.directory / "model", *flags)

    def prepare_encode_arguments(self, signals: Path, sparsity: int | None) -> list[object]:
        """Deletes any previous output, and returns the arguments for `encode`."""
        files = format_flags(model=self.directory / "model", output=self.directory / "codes")
        (self.directory / "codes").unlink(missing_ok=True)
        return ["encode", signals, *files, *format_flags(sparsity=sparsity)]

    def measure_encoding(self, signals: Path, sparsity: int | None) -> SolverResult:
        seconds, report = self.run_command(*self.prepare_encode_arguments(signals, sparsity))
        return SolverResult(seconds, report["rms"], report["atoms_per_signal"])

    def measure_time_and_memory(self, arguments: list[object]) -> tuple[float, float]:
        """Returns the wall-clock seconds and the agent's peak RSS in MiB."""
        command = self.build_command(*arguments)
        peak = 0.0
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, text=True) as process:
            while process.poll() is None:
                peak = max(peak, read_peak_memory_mib(process))
                time.sleep(0.005)
        if process.returncode:
            raise SystemExit(f"{arguments[0]} exited with status {process.returncode}")
        return time.perf_counter() - start, peak

    def prepare_learn_arguments(self, signals: Path, **options: object) -> list[object]:
        """Deletes any previous output, and returns the arguments for `learn`."""
        (self.directory / "learned").unlink(missing_ok=True)
        return ["learn", signals, "-o", self.directory / "learned", *format_flags(**options)]

    def measure_learning(self, signals: Path, **options: object) -> tuple[float, Matrix]:
        seconds, _ = self.run_command(*self.prepare_learn_arguments(signals, **options))
        atoms = self.directory / "learned.npy"
        self.run_command("export", self.directory / "learned", "-o", atoms)
        return seconds, np.load(atoms)


@contextmanager
def start_server_and_agent(directory: Path) -> Iterator[AgentRunner]:
    """Yields an `AgentRunner` for a new loopback server, and terminates the server on exit."""
    options = format_flags(listen="127.0.0.1:0", threads=THREAD_COUNT)
    command = [str(RELEASE_DIR / "edge-server"), "--data-dir", str(directory / "server"), *options]
    environment = {**os.environ, "SPARSEVEIL_EDGE_LOG": "warn"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stdout
            agent = AgentRunner(directory, server.stdout.readline().split()[-1], server)
            agent.run_command("keygen")
            yield agent
        finally:
            server.terminate()
