#!/usr/bin/env python3
"""Benchmarks distributed training on loopback, and prints Markdown tables.

Needs Linux, numpy and the release build.

speed:   time and memory of 1 and 2 single-threaded workers on 2M signals.
traffic: round trips and bytes per iteration.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
SIGNAL_LENGTH = 64
ATOM_COUNT = 256
SPARSITY = 5
MIB = 1 << 20


@dataclass(frozen=True)
class LocalCluster:
    url: str
    metrics_url: str
    server_pid: int
    worker_pids: list[int]

    def read_metric(self, name: str) -> int:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url) as response:
            return int(re.findall(rf"^sparseveil_{name} (\d+)", response.read().decode(), re.M)[0])

    def start_learning(
        self, signals: Path, method: str, iterations: int
    ) -> subprocess.Popen[bytes]:
        command = [str(ROOT / "target/release/local-agent"), "learn", signals.name, "-o", "model"]
        command += ["--force", "--method", method, "--iterations", str(iterations)]
        environment = {"HOME": str(signals.parent), "SPARSEVEIL_SERVER": self.url}
        return subprocess.Popen(
            command, cwd=signals.parent, env=environment, stdout=subprocess.DEVNULL
        )


@contextmanager
def start_cluster(worker_count: int) -> Iterator[LocalCluster]:
    settings = {"SPARSEVEIL_EDGE_METRICS_LISTEN": "127.0.0.1:0", "SPARSEVEIL_EDGE_LOG": "error"}
    command = [str(ROOT / "deploy/local-cluster.sh"), str(worker_count)]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            fields = [
                process.stdout.readline().split()[-1].decode() for _ in range(worker_count + 3)
            ]
            yield LocalCluster(
                fields[0], fields[-1], int(fields[1]), [int(pid) for pid in fields[2:-1]]
            )
        finally:
            process.terminate()


def write_synthetic_signals(path: Path, signal_count: int) -> None:
    """Saves `signal_count` noisy sparse combinations of Gaussian atoms to `path`."""
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((ATOM_COUNT, SIGNAL_LENGTH), np.float32)
    signals = 0.1 * rng.standard_normal((signal_count, SIGNAL_LENGTH), np.float32)
    for _ in range(SPARSITY):
        weights = rng.standard_normal((signal_count, 1), np.float32)
        signals += weights * atoms[rng.integers(ATOM_COUNT, size=signal_count)]
    np.save(path, signals)


def read_peak_memory_mib(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def read_shard_size_mib(pid: int) -> int:
    """Returns the size in MiB of the shard, which is worker `pid`'s only unlinked open file."""
    files = [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if "(deleted)" in os.readlink(fd)]
    return sum(file.stat().st_size for file in files) // MIB


def wait_for_success(agent: subprocess.Popen[bytes]) -> None:
    if agent.wait():
        raise SystemExit(f"local-agent exited with status {agent.returncode}")


def benchmark_speed(signals: Path, methods: list[str], iterations: int) -> None:
    print("| Method | Workers | Per iteration | Speedup ", end="")
    print(f"| Total, {iterations} iterations | Speedup ", end="")
    print("| Shard size | Worker peak RSS | Server peak RSS |")
    print("|---" * 9 + "|")
    for method in methods:
        times = []
        for worker_count in (1, 2):
            with start_cluster(worker_count) as cluster:
                start = time.perf_counter()
                iteration_ends: list[float] = []
                shard_sizes: list[int] = []
                agent = cluster.start_learning(signals, method, iterations)
                while agent.poll() is None:
                    if cluster.read_metric("iterations_total") > len(iteration_ends):
                        iteration_ends.append(time.perf_counter())
                        shard_sizes = shard_sizes or [
                            read_shard_size_mib(pid) for pid in cluster.worker_pids
                        ]
                    time.sleep(0.03)
                wait_for_success(agent)
                iteration_seconds = statistics.median(np.diff(iteration_ends))
                total_seconds = time.perf_counter() - start
                worker_peaks = [read_peak_memory_mib(pid) for pid in cluster.worker_pids]
                server_peak = read_peak_memory_mib(cluster.server_pid)
            times.append((iteration_seconds, total_seconds))
            print(
                f"| {method} | {worker_count} "
                f"| {iteration_seconds:.2f} s | {times[0][0] / iteration_seconds:.2f}× "
                f"| {total_seconds:.1f} s | {times[0][1] / total_seconds:.2f}× "
                f"| {', '.join(map(str, shard_sizes))} MiB "
                f"| {', '.join(map(str, worker_peaks))} MiB | {server_peak} MiB |",
                flush=True,
            )


def benchmark_traffic(signals: Path, methods: list[str], worker_counts: list[int]) -> None:
    print("| Method | Workers | Round trips | Sent per worker | Received per worker |")
    print("|---" * 5 + "|")
    metric_names = [
        "worker_round_trips_total",
        "worker_sent_bytes_total",
        "worker_received_bytes_total",
    ]
    for method in methods:
        for worker_count in worker_counts:
            with start_cluster(worker_count) as cluster:
                totals = []
                for iterations in (1, 2):
                    wait_for_success(cluster.start_learning(signals, method, iterations))
                    totals.append(np.array([cluster.read_metric(name) for name in metric_names]))
            # The counters are cumulative. Subtracting the 1-iteration job's traffic from the
            # 2-iteration job's cancels setup and teardown, and leaves one iteration.
            round_trips, sent, received = totals[1] - 2 * totals[0]
            per_worker = " | ".join(
                f"{total / worker_count / 1e6:.2f} MB" for total in (sent, received)
            )
            print(f"| {method} | {worker_count} | {round_trips:,} | {per_worker} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["speed", "traffic"])
    parser.add_argument("--signals", type=int, help="default: 2,000,000, and 65,536 for traffic")
    parser.add_argument("--methods", nargs="+", help="default: ksvd and mod, and all for traffic")
    parser.add_argument("--iterations", type=int, default=12, help="for speed; at least 2")
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 3, 8], help="for traffic")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        signals = Path(directory) / "signals.npy"
        if options.table == "speed":
            write_synthetic_signals(signals, options.signals or 2_000_000)
            benchmark_speed(signals, options.methods or ["ksvd", "mod"], options.iterations)
        else:
            write_synthetic_signals(signals, options.signals or 1 << 16)
            methods = options.methods or ["ksvd", "approx-ksvd", "mod", "online"]
            benchmark_traffic(signals, methods, options.workers)


if __name__ == "__main__":
    main()
