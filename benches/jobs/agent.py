"""Runs the release build of local-agent in a temporary directory, with a temporary key."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RELEASE_DIR = ROOT / "target/release"


@dataclass
class CommandResult:
    report: Any
    seconds: float
    megabytes: float


@dataclass
class AgentRunner:
    directory: Path

    def run_command(self, command_line: str) -> CommandResult:
        # Use GNU time, because a direct child would inherit this process's peak RSS.
        usage_path = self.directory / "usage"
        command = [
            "time",
            "-f",
            "%M",
            "-o",
            str(usage_path),
            str(RELEASE_DIR / "local-agent"),
            "--json",
        ]
        start = time.perf_counter()
        process = subprocess.run(
            command + command_line.split(),
            cwd=self.directory,
            env={"HOME": str(self.directory), "PATH": os.environ["PATH"]},
            capture_output=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if process.returncode != 0:
            raise SystemExit(f"{command_line}: {process.stderr.decode()}")
        return CommandResult(
            json.loads(process.stdout), seconds, int(usage_path.read_text()) / 1000
        )

    def run_median_of_three(self, command_line: str) -> CommandResult:
        return sorted(
            (self.run_command(command_line) for _ in range(3)), key=lambda run: run.seconds
        )[1]
