#!/usr/bin/env python3
"""Benchmarks the compression codec, and prints Markdown tables.

Needs `cargo build --release`, and numpy, pillow and matplotlib.

  rate   PSNR by file size, compared with JPEG and JPEG 2000
  speed  time and memory of learn, encrypt, compress and decode
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

AGENT = Path(__file__).resolve().parents[1] / "target/release/local-agent"
RATES = [0.25, 0.5, 1.0, 2.0]
MODES = {"gray": "L", "color": "RGB"}
PsnrCurves = dict[str, list[float]]


@dataclass
class CommandResult:
    report: dict[str, Any]
    seconds: float
    peak_mib: float


def run_agent(directory: Path, *arguments: object) -> CommandResult:
    """Runs local-agent under GNU time, so that `peak_mib` excludes this script's memory."""
    command = ["time", "-o", "peak", "-f", "%M", str(AGENT), "--json", "--key", "key"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    start = time.perf_counter()
    process = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(process.stderr)
    return CommandResult(
        json.loads(process.stdout), seconds, int((directory / "peak").read_text()) / 1024
    )


def compute_psnr(original: Image.Image, decoded: Image.Image) -> float:
    error = np.asarray(original, float) - np.asarray(decoded, float)
    return float(10 * np.log10(255**2 / np.mean(error**2)))


def measure_baseline_curve(image: Image.Image, settings: Iterable[dict[str, Any]]) -> np.ndarray:
    """Returns a Pillow codec's PSNR at each of `RATES`, interpolated between encoded files."""
    points = []
    for setting in settings:
        file = io.BytesIO()
        image.save(file, **setting)
        bpp = 8 * len(file.getvalue()) / (image.width * image.height)
        points.append((np.log(bpp), compute_psnr(image, Image.open(file))))
    return np.interp(np.log(RATES), *zip(*sorted(points), strict=True))


def measure_jpeg_curve(image: Image.Image) -> np.ndarray:
    """Returns JPEG's PSNR per rate: the higher of 4:4:4 and 4:2:0, with optimal Huffman tables."""
    qualities = [*range(1, 20), *range(20, 100, 3)]
    common = {"format": "JPEG", "optimize": True}
    curves = [
        measure_baseline_curve(
            image,
            ({**common, "quality": quality, "subsampling": subsampling} for quality in qualities),
        )
        for subsampling in ([0, 2] if image.mode == "RGB" else [0])
    ]
    return np.max(curves, axis=0)


def measure_jpeg_2000_curve(image: Image.Image) -> np.ndarray:
    """Returns the PSNR per rate of OpenJPEG's raw codestream (9/7 wavelet, color transform)."""
    channel_count = len(image.getbands())
    common = {
        "format": "JPEG2000",
        "irreversible": True,
        "no_jp2": True,
        "mct": int(channel_count == 3),
    }
    ratios = [8 * channel_count / rate for rate in [*RATES, 1.1 * RATES[-1]]]
    return measure_baseline_curve(
        image, ({**common, "quality_layers": [ratio]} for ratio in ratios)
    )


def measure_sparseveil_curve(directory: Path, image: Image.Image, source: str) -> list[float]:
    """Returns the decoded PSNR at each of `RATES`, and checks that no file exceeds its rate."""
    psnr_values = []
    for rate in RATES:
        run_agent(directory, "compress", source, "-m", "model", "-o", "file", "--bpp", rate)
        bpp = 8 * (directory / "file").stat().st_size / (image.width * image.height)
        if not 0.98 * rate <= bpp <= rate:
            sys.exit(f"expected 98 % to 100 % of {rate} bits per pixel, got {bpp}")
        run_agent(directory, "decode", "file", "-m", "model", "-o", "out.png")
        psnr_values.append(compute_psnr(image, Image.open(directory / "out.png")))
    return psnr_values


def measure_psnr_curves(directory: Path, images: list[Image.Image]) -> PsnrCurves:
    results: dict[str, list[Any]] = {}
    for image in images:
        image.save(directory / "image.png", compress_level=1)
        run_agent(directory, "encrypt", "image.png", "-m", "model", "-o", "encrypted")
        for name, psnr_values in {
            "JPEG": measure_jpeg_curve(image),
            "JPEG 2000": measure_jpeg_2000_curve(image),
            "Sparseveil": measure_sparseveil_curve(directory, image, "image.png"),
            "Sparseveil, without the key": measure_sparseveil_curve(directory, image, "encrypted"),
        }.items():
            results.setdefault(name, []).append(psnr_values)
    return {name: np.mean(rows, axis=0).tolist() for name, rows in results.items()}


def print_table(columns: list[str], rows: Iterable[list[str]]) -> None:
    for row in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(row), "|")
    print()


def plot_curves(panels: dict[str, PsnrCurves], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, style in [("JPEG", "s:"), ("JPEG 2000", "^--"), ("Sparseveil", "o-")]:
            axes.plot(RATES, curves[name], style, label=name)
        axes.set(title=title, xscale="log", xlabel="bits per pixel", ylabel="mean PSNR, dB")
        axes.set_xticks(RATES, [f"{rate:g}" for rate in RATES])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})


def benchmark_rate_distortion(
    directory: Path, images: list[Image.Image], output: Path | None
) -> None:
    panels = {}
    for title, mode in MODES.items():
        panels[title] = measure_psnr_curves(directory, [image.convert(mode) for image in images])
        rows = ([name, *(f"{db:.2f}" for db in curve)] for name, curve in panels[title].items())
        print_table([f"{title}, bits per pixel", *(f"{rate:g}" for rate in RATES)], rows)
    print(f"The model has {(directory / 'model').stat().st_size:,} bytes.")
    if output:
        plot_curves(panels, output)


def create_mosaic(images: list[Image.Image], width: int, height: int) -> Image.Image:
    """Returns a mosaic of `images`, which has more detail than one photograph of the same size."""
    mosaic = Image.new("RGB", (width, height))
    stride = min(min(image.size) for image in images) - 3
    corners = [(x, y) for y in range(0, height, stride) for x in range(0, width, stride)]
    for index, corner in enumerate(corners):
        mosaic.paste(images[index % len(images)], corner)
    return mosaic


def benchmark_speed(
    directory: Path, images: list[Image.Image], learn_result: CommandResult
) -> None:
    rows = [["learn --preset compression", "the training directory", learn_result]]
    for width, height in [(768, 512), (1920, 1080), (4000, 3000)]:
        create_mosaic(images, width, height).save(directory / "image.png", compress_level=1)
        for command_line, output in [
            ("encrypt image.png", "encrypted"),
            ("compress encrypted --bpp 1", "file"),
            ("compress image.png --psnr 36", "file"),
            ("compress image.png --bpp 1", "file"),
            ("decode file", "out.png"),
        ]:
            runs = [
                run_agent(directory, *command_line.split(), "-m", "model", "-o", output)
                for _ in range(3)
            ]
            median = sorted(runs, key=lambda run: run.seconds)[1]
            rows.append([command_line, f"{width} x {height}, color", median])
    cells = (
        [f"`{command_line}`", input_name, f"{result.seconds:.2f}", f"{result.peak_mib:.0f}"]
        for command_line, input_name, result in rows
    )
    print_table(["Command", "Input", "Seconds", "Peak MiB"], cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["rate", "speed"])
    parser.add_argument("training", type=Path, help="a directory of training images")
    parser.add_argument("test", type=Path, help="a directory of held-out PNG files to compress")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.svg", help="output file for the `rate` plot"
    )
    arguments = parser.parse_args()
    images = [Image.open(path) for path in sorted(arguments.test.glob("*.png"))]
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        training_directory = arguments.training.resolve()
        run_agent(directory, "keygen")
        learn_result = run_agent(
            directory, "learn", training_directory, "-o", "model", "--preset", "compression"
        )
        if arguments.table == "rate":
            benchmark_rate_distortion(directory, images, arguments.plot)
        else:
            benchmark_speed(directory, images, learn_result)


if __name__ == "__main__":
    main()
