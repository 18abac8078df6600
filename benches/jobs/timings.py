"""Times each command on synthetic input at 1× and 10× a typical size, as a median of three runs."""

import shutil
import wave
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from agent import ROOT, AgentRunner
from numpy.typing import NDArray
from PIL import Image

COLUMNS = ("Command", "Input", "Seconds", "MB", "10× input: seconds", "MB")
CAMERA = np.asarray(Image.open(ROOT / "crates/local-agent/assets/camera.png").convert("L"))
RNG = np.random.default_rng(0)


def add_noise(pixels: NDArray[np.uint8], sigma: float) -> Image.Image:
    noise = RNG.normal(0, sigma, pixels.shape)
    return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


def write_gray_image(directory: Path, scale: int) -> None:
    add_noise(np.tile(CAMERA, (scale, 1)), 25).save(directory / "in.png")


def write_color_image(directory: Path, scale: int) -> None:
    tinted = (CAMERA[..., None] * [1, 0.8, 0.6]).astype(np.uint8)
    add_noise(np.tile(tinted, (2 * scale, 2, 1)), 25).save(directory / "in.png")


def write_labeled_images(directory: Path, scale: int) -> None:
    shutil.rmtree(directory / "in", ignore_errors=True)
    for subject in range(40 * scale):
        (directory / f"in/{subject}").mkdir(parents=True)
        for index, (y, x) in enumerate(RNG.integers(0, 390, 2) + RNG.integers(0, 8, (10, 2))):
            image = add_noise(CAMERA[y : y + 112, x : x + 92], 5)
            image.save(directory / f"in/{subject}/{index}.jpg")


def write_labeled_table(directory: Path, scale: int) -> None:
    labels = RNG.integers(0, 10, 10_000 * scale)
    samples = RNG.normal(size=(10, 64))[labels] + RNG.normal(0, 2, (len(labels), 64))
    header = ",".join([*(f"x{column}" for column in range(64)), "label"])
    np.savetxt(
        directory / "in.csv", np.c_[samples, labels], "%.5g", ",", header=header, comments=""
    )


def generate_tones(sample_count: int, channel_count: int) -> NDArray[np.float64]:
    phases = np.cumsum(RNG.uniform(0, 0.3, (sample_count, channel_count)), axis=0)
    return np.asarray(np.sin(phases) + 0.3 * np.sin(2.7 * phases))


def write_multichannel_csv(directory: Path, scale: int) -> None:
    np.savetxt(directory / "in.csv", generate_tones(50_000 * scale, 12), "%.4f", ",")


def write_wav(directory: Path, scale: int) -> None:
    with wave.open(str(directory / "in.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes((20_000 * generate_tones(44_100 * 30 * scale, 2)).astype("<i2").tobytes())


def list_classify_commands(source: str) -> list[str]:
    return [f"classify train {source} -o model --force", f"classify predict {source} -m model"]


def list_coding_commands(source: str, options: str = "") -> list[str]:
    return [
        f"learn {source} -o model --force --iterations 5 {options}",
        f"encode {source} -m model -o codes",
        f"decode codes -m model -o out{Path(source).suffix}",
    ]


JOBS: list[tuple[str, Callable[[Path, int], None], list[str]]] = [
    ("512×512 gray PNG", write_gray_image, ["denoise in.png -o out.png"]),
    (
        "1024×1024 color PNG",
        write_color_image,
        ["denoise in.png -o out.png", *list_coding_commands("in.png")],
    ),
    ("400 JPEGs of 40 classes", write_labeled_images, list_classify_commands("in")),
    ("CSV, 10,000×64, 10 classes", write_labeled_table, list_classify_commands("in.csv")),
    (
        "CSV, 50,000 samples of 12 channels",
        write_multichannel_csv,
        list_coding_commands("in.csv", "--frame 64"),
    ),
    ("30 s of stereo WAV", write_wav, list_coding_commands("in.wav")),
]


def run_benchmark(agent: AgentRunner, _: list[Path]) -> Iterator[list[str]]:
    for name, write_input, command_lines in JOBS:
        cells: dict[str, list[str]] = {command_line: [] for command_line in command_lines}
        for scale in (1, 10):
            write_input(agent.directory, scale)
            for command_line in command_lines:
                result = agent.run_median_of_three(command_line)
                cells[command_line] += [f"{result.seconds:.2f}", f"{result.megabytes:.0f}"]
        for command_line, measurements in cells.items():
            command = command_line.split()[: 1 + command_line.startswith("classify")]
            yield [f"`{' '.join(command)}`", name, *measurements]
