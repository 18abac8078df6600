"""Round-trips each file in a directory through local-agent, and compares with Pillow or NumPy.

    python .ci/compare-inputs.py DATA [--agent target/release/local-agent]

The dictionaries are complete bases and the error bound is far below the quantization step, so any
difference comes from a reader or writer. `encode` and `decode` use the embedded server.
Needs Pillow 13, which scales the transparent value of 4-bit grayscale along with the pixels.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

DATASETS = ("pngsuite", "jpeg", "tiff", "orientation", "ecg", "faces")
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pgm"}
ARRAY_SUFFIXES = {".npy", ".csv"}
# The JPEG standard does not specify IDCT rounding or chroma upsampling exactly.
MAX_JPEG_RMS = 1.0
MAX_ARRAY_RMS = 1e-3

FloatArray = NDArray[np.float64]


class RoundTripError(Exception):
    """The agent failed, or the decoded file differs from the input."""


@dataclass
class AgentRunner:
    program: Path
    directory: Path

    def run_command(self, *arguments: object) -> None:
        command = [self.program, "--key", self.directory / "key", *arguments]
        process = subprocess.run(
            [str(part) for part in command], capture_output=True, text=True, check=False
        )
        if process.returncode != 0:
            raise RoundTripError(process.stderr.strip())

    def create_models(self) -> None:
        rng = np.random.default_rng(0)
        basis = self.directory / "basis.npy"
        image = self.directory / "noise.png"
        waveform = self.directory / "noise.npy"
        np.save(basis, np.eye(64))
        Image.fromarray(rng.integers(0, 256, (128, 128), np.uint8)).save(image)
        np.save(waveform, rng.normal(size=128 * 128))
        self.run_command("keygen")
        for name, sample in (("images", image), ("waveforms", waveform)):
            options = ["--init", basis, "--atoms", 64, "--iterations", 0]
            self.run_command("learn", sample, "-o", self.directory / name, *options)

    def run_round_trip(self, path: Path, model: str, suffix: str, rms: float) -> Path:
        codes = self.directory / "codes"
        decoded = self.directory / f"decoded{suffix}"
        codes.unlink(missing_ok=True)
        decoded.unlink(missing_ok=True)
        options = ["--rms", rms, "--precision", "f64"]
        self.run_command("encode", path, "-m", self.directory / model, "-o", codes, *options)
        self.run_command("decode", codes, "-m", self.directory / model, "-o", decoded)
        return decoded


def read_bit_depth(path: Path) -> int:
    with Image.open(path) as image:
        if image.format == "PNG":
            return max(8, path.read_bytes()[24])
        return int(np.max(getattr(image, "tag_v2", {}).get(258, 8)))


def read_pixels(path: Path) -> FloatArray:
    """Returns EXIF-oriented RGBA pixels. Pillow truncates non-gray 16-bit formats to 8 bits."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    transparent_value = image.info.get("transparency")
    if image.mode.startswith("I"):
        gray = np.asarray(image, np.float64)
        return np.dstack([gray, gray, gray, np.where(gray == transparent_value, 0, 65535)])
    return np.asarray(image.convert("RGBA"), np.float64)


def read_icc_profile(path: Path) -> bytes | None:
    with Image.open(path) as image:
        return None if image.mode == "CMYK" else image.info.get("icc_profile")


def compare_image(agent: AgentRunner, path: Path) -> str:
    with Image.open(path) as image:
        page_count = getattr(image, "n_frames", 1)
        is_lossy = image.format == "JPEG"
    try:
        decoded = agent.run_round_trip(path, "images", ".png", 0.01)
    except RoundTripError as error:
        if page_count > 1 and "pages are not supported" in str(error):
            return "rejected as multi-page"
        raise
    if page_count > 1:
        raise RoundTripError(f"a file with {page_count} pages was accepted")
    if read_bit_depth(decoded) != read_bit_depth(path):
        raise RoundTripError(
            f"bit depth is {read_bit_depth(decoded)}, expected {read_bit_depth(path)}"
        )
    if read_icc_profile(decoded) != read_icc_profile(path):
        raise RoundTripError("the ICC profile differs")
    expected = read_pixels(path)
    actual = read_pixels(decoded)
    if expected.shape == actual.shape and expected.max() > 255 >= actual.max():
        expected //= 256  # transparent 16-bit gray is decoded with an alpha channel
    rms = compute_rms_error(expected[..., :3], actual[..., :3])
    alpha_matches = np.array_equal(expected[..., 3], actual[..., 3])
    if rms > (MAX_JPEG_RMS if is_lossy else 0) or not alpha_matches:
        raise RoundTripError(f"the pixels differ: color RMS error is {rms:.3f}")
    return "identical" if rms == 0 else f"JPEG within RMS {MAX_JPEG_RMS}"


def compare_array(agent: AgentRunner, path: Path) -> str:
    decoded = agent.run_round_trip(path, "waveforms", path.suffix, MAX_ARRAY_RMS)
    expected, actual = (
        np.load(file) if file.suffix == ".npy" else np.loadtxt(file) for file in (path, decoded)
    )
    error = compute_rms_error(expected.astype(np.float64), actual)
    if error > MAX_ARRAY_RMS:
        raise RoundTripError(f"the samples differ: RMS {error:.3g}")
    return f"within RMS {MAX_ARRAY_RMS}"


def compute_rms_error(expected: FloatArray, actual: FloatArray) -> float:
    if expected.shape != actual.shape:
        raise RoundTripError(f"shape is {actual.shape}, expected {expected.shape}")
    return float(np.sqrt(np.mean((expected - actual) ** 2)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help=f"a directory containing {', '.join(DATASETS)}")
    parser.add_argument("--agent", type=Path, default=Path("target/release/local-agent"))
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as directory:
        agent = AgentRunner(options.agent, Path(directory))
        agent.create_models()
        for dataset in DATASETS:
            result_counts: Counter[str] = Counter()
            for path in sorted((options.data / dataset).rglob("*")):
                suffix = path.suffix.lower()
                if suffix not in IMAGE_SUFFIXES | ARRAY_SUFFIXES:
                    continue
                compare_file = compare_array if suffix in ARRAY_SUFFIXES else compare_image
                try:
                    result_counts[compare_file(agent, path)] += 1
                except RoundTripError as error:
                    result_counts["FAILED"] += 1
                    print(f"{path}: {error}", file=sys.stderr)
            failed |= not result_counts or "FAILED" in result_counts
            summary = ", ".join(f"{count} {result}" for result, count in result_counts.items())
            print(f"{dataset}: {summary or 'NO FILES'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
