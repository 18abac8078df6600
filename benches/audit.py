"""Audits common kinds of data, and prints the table in SECURITY.md. Needs NumPy and Pillow.

    python benches/audit.py DATA OUT [CASE...]

DATA holds barbara.png, kodak/*.png, faces/s*/*.pgm (ORL) and ecg/ecg.npy. Each case writes its
report to a subdirectory of OUT. CASE selects cases by name prefix.
"""

import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

AGENT = Path(__file__).resolve().parent.parent / "target/release/local-agent"
WORDS = """the account balance was transferred on receipt of your signed letter and we remain
grateful for any further information about this patient whose results show no change since March"""
COLUMNS = [
    *("Case", "Thumbnail, dB", "Integer samples", "Similar data", "Known inputs"),
    *("Linear matcher", "Jigsaw solver", "Largest fragment", "Verdict"),
]
AuditCase = tuple[str, list[str | Path]]


def run_agent(output_directory: Path, *arguments: str | Path) -> Any:
    command = [AGENT, "--key", output_directory / "key", "--json", *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def render_text_page(width: int, height: int, font_size: int) -> Image.Image:
    page = Image.new("L", (width, height), 255)
    rng = random.Random(0)
    for top in range(font_size, height - 2 * font_size, font_size * 3 // 2):
        line = " ".join(rng.choices(WORDS.split(), k=width // font_size // 3))
        ImageDraw.Draw(page).text((font_size, top), line, 0, ImageFont.load_default(font_size))
    return page


def simulate_scan(page: Image.Image) -> Image.Image:
    page = page.rotate(0.4, Image.Resampling.BICUBIC, fillcolor=255)
    pixels = 30 + 0.8 * np.array(page.filter(ImageFilter.GaussianBlur(0.7)))
    noise = np.random.default_rng(0).normal(0, 2, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def generate_cases(data_directory: Path, output_directory: Path) -> Iterator[AuditCase]:
    def save_input(name: str, content: Image.Image | np.ndarray) -> Path:
        if isinstance(content, np.ndarray):
            np.save(output_directory / name, content.astype(np.float32))
        else:
            content.save(output_directory / name)
        return output_directory / name

    barbara = Image.open(data_directory / "barbara.png")
    kodak = sorted(data_directory.glob("kodak/*.png"))
    yield "barbara", [data_directory / "barbara.png"]
    yield from ((path.stem, [path]) for path in kodak)
    yield "thumbnail", [save_input("64.png", barbara.resize((64, 64), Image.Resampling.LANCZOS))]
    yield "one-face", [data_directory / "faces/s1/1.pgm"]
    yield "ten-faces", [data_directory / f"faces/s{subject}/1.pgm" for subject in range(1, 11)]
    yield "scan", [save_input("scan.png", simulate_scan(render_text_page(512, 512, 22)))]
    yield "screenshot", [save_input("screenshot.png", render_text_page(800, 450, 14))]
    crops = [barbara.crop((128 + offset, offset, 504 + offset, 376 + offset)) for offset in (0, 4)]
    yield "two-shots", [save_input("first.png", crops[0]), save_input("second.png", crops[1])]
    yield "ecg", [data_directory / "ecg/ecg.npy"]

    # The audit uses only a model's signal transform and secrets, so one iteration suffices.
    for name, flag in (("upright", "--upright"), ("wavelet", "--preset=compression")):
        model = output_directory / f"{name}.model"
        image_paths = [data_directory / "barbara.png", *kodak]
        if not model.exists():
            options = [flag, "--atoms=64", "--iterations=1"]
            run_agent(output_directory, "learn", image_paths[0], *options, "-o", model)
        yield from ((f"{name}-{path.stem}", [path, "-m", model]) for path in image_paths)

    files = sorted(data_directory.glob("faces/s*/*.pgm"))
    faces = np.array([np.ravel(Image.open(file).reduce(4)) for file in files])
    yield "face-rows", [save_input("faces.npy", faces)]
    centered = faces - faces.mean(axis=0)
    scores = centered @ np.linalg.svd(centered, full_matrices=False)[2][:64].T
    yield "embeddings", [save_input("unit.npy", scores / np.linalg.norm(scores, axis=1)[:, None])]
    model = output_directory / "faces.model"
    if not model.exists():
        run_agent(output_directory, "classify", "train", data_directory / "faces", "-o", model)
    yield "classifier", [data_directory / "faces", "-m", model]


def format_report_cells(report: Any) -> list[str]:
    def format_metric_pair(format_spec: str, *keys: str) -> str:
        values = [report["as_printed"], report["default"]]
        for key in keys:
            values = [value and value[key] for value in values]
        return " / ".join("-" if value is None else format(value, format_spec) for value in values)

    return [
        format_metric_pair(".1f", "thumbnail_psnr"),
        format_metric_pair(".2f", "whole_numbers_cosine"),
        format_metric_pair(".2f", "similar_data_cosine"),
        format_metric_pair(".2f", "known_input_cosine"),
        format_metric_pair(".1%", "jigsaw", "neighbours_simple"),
        format_metric_pair(".1%", "jigsaw", "neighbours"),
        format_metric_pair("d", "jigsaw", "largest_fragment"),
        report["verdict"],
    ]


def main() -> None:
    data_directory = Path(sys.argv[1])
    output_directory = Path(sys.argv[2])
    prefixes = tuple(sys.argv[3:]) or ("",)
    output_directory.mkdir(parents=True, exist_ok=True)
    if not (output_directory / "key").exists():
        run_agent(output_directory, "keygen")
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for name, arguments in generate_cases(data_directory, output_directory):
        if name.startswith(prefixes):
            report = run_agent(output_directory, "audit", *arguments, "-o", output_directory / name)
            (output_directory / name / "report.json").write_text(json.dumps(report))
            print("|", " | ".join([name, *format_report_cells(report)]), "|", flush=True)


if __name__ == "__main__":
    main()
