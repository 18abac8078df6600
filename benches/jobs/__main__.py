"""Measures recognition and denoising through the command line, and prints a Markdown table.

    cargo build --release --workspace --bins --example plaintext_decisions
    python benches/jobs recognition FACES   # accuracy; FACES has one subdirectory per subject
    python benches/jobs denoising IMAGE...  # PSNR and time on noisy copies of clean images
    python benches/jobs timings             # time and memory, at 1× and 10× a typical size

Needs numpy, pillow and scikit-learn.
"""

import argparse
import tempfile
from pathlib import Path

import denoising
import recognition
import timings
from agent import AgentRunner

TABLES = {"recognition": recognition, "denoising": denoising, "timings": timings}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("data", type=Path, nargs="*")
    options = parser.parse_args()
    table = TABLES[options.table]
    print("|", " | ".join(table.COLUMNS), "|")
    print("|---" * len(table.COLUMNS) + "|")
    with tempfile.TemporaryDirectory() as temp_directory:
        agent = AgentRunner(Path(temp_directory))
        for cells in table.run_benchmark(agent, [path.resolve() for path in options.data]):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
