"""Fixtures for testing the installed package against the binaries in target/release."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

# scikit-learn skips one check unless SCIPY_ARRAY_API is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

BINARY_DIRECTORY = Path(__file__).parents[2] / "target" / "release"


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, key_path: Path) -> None:
    """Sets the working and config directories under `tmp_path`, and the key to `key_path`."""
    for name in [name for name in os.environ if name.startswith("SPARSEVEIL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("SPARSEVEIL_KEY", str(key_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def key_path(tmp_path_factory: pytest.TempPathFactory, run_agent: Callable[[str], Any]) -> Path:
    path = tmp_path_factory.mktemp("keys") / "key"
    run_agent(f"keygen -o {path}")
    return path


@pytest.fixture(scope="session")
def run_agent() -> Callable[[str], Any]:
    """Returns a function that runs `local-agent` and returns its JSON output."""

    def run_command(arguments: str) -> Any:
        command = [BINARY_DIRECTORY / "local-agent", "--json", *arguments.split()]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    return run_command


@pytest.fixture(scope="session")
def remote_options(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, str]]:
    """Starts a server with TLS and a token, and yields the connection parameters."""
    directory = tmp_path_factory.mktemp("server")
    server = [BINARY_DIRECTORY / "edge-server", "--data-dir", directory / "data"]
    subprocess.run([*server, "init", "--host", "127.0.0.1", "-o", directory / "agent"], check=True)
    with subprocess.Popen([*server, "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().split()[-1].decode()
        assert url.startswith("https://")
        yield {
            "server": url,
            "token_file": f"{directory}/agent/token",
            "ca": f"{directory}/agent/ca.pem",
        }
        process.kill()


@pytest.fixture
def atoms() -> np.ndarray:
    rows = np.random.default_rng(0).standard_normal((40, 24))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.fixture
def signals(atoms: np.ndarray) -> np.ndarray:
    """Returns random combinations of three atoms, plus Gaussian noise with sigma = 0.01."""
    rng = np.random.default_rng(1)
    selected_atoms = atoms[rng.random((1500, len(atoms))).argsort(axis=1)[:, :3]]
    noiseless = (rng.standard_normal((1500, 3, 1)) * selected_atoms).sum(axis=1)
    return noiseless + 0.01 * rng.standard_normal(noiseless.shape)
