from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image

from sparseveil import (
    DictionaryLearning,
    SparseCoder,
    audit,
    compress,
    decode,
    denoise,
    learn_pictures,
)

CAMERA_PATH = Path(__file__).parents[2] / "crates/local-agent/assets/camera.png"
GRAY = np.asarray(Image.open(CAMERA_PATH))[60:311, 150:333]
COLOR = np.dstack([GRAY, GRAY // 2, 255 - GRAY])


def compute_psnr(image: np.ndarray, original: np.ndarray, peak: float = 255) -> float:
    return 10 * np.log10(peak**2 / np.square(image - original.astype(float)).mean())


@pytest.fixture
def model() -> DictionaryLearning:
    return learn_pictures([GRAY, COLOR], max_iter=2)


@pytest.mark.parametrize(
    "image",
    [GRAY, GRAY.T, COLOR, GRAY.astype(">u2") * 257, GRAY.astype(int), GRAY[:1, :1]],
    ids=["gray", "transposed", "color", "16-bit", "int64", "one pixel"],
)
def test_decoded_image_meets_psnr_target(model: DictionaryLearning, image: np.ndarray) -> None:
    decoded = decode(compress(image, model, psnr=35), model)
    assert decoded.shape == image.shape
    assert decoded.dtype == (np.uint16 if image.max() > 255 else np.uint8)
    peak = np.iinfo(decoded.dtype).max
    assert np.square(decoded - image.astype(float)).mean() <= peak**2 / 10**3.5


def test_remote_compression_meets_each_target(
    model: DictionaryLearning, remote_options: dict[str, str]
) -> None:
    assert 0.45 < 8 * len(compress(GRAY, model, bpp=0.5, **remote_options)) / GRAY.size <= 0.5
    decoded = decode(compress(GRAY, model, rms=2.55, **remote_options), model)
    assert compute_psnr(decoded, GRAY) >= 40
    with pytest.raises(ValueError, match="exactly one"):
        compress(GRAY, model, bpp=1, psnr=30)


def test_python_and_cli_decode_each_others_files(
    model: DictionaryLearning, run_agent: Callable[[str], Any]
) -> None:
    model.save("model")
    compressed = compress(COLOR, "model", psnr=30)
    Path("python").write_bytes(compressed)
    run_agent("decode python -m model -o python.png")
    assert np.array_equal(Image.open("python.png"), decode(compressed, model))
    run_agent("compress python.png -m model --psnr 30 -o cli")
    assert compute_psnr(decode(Path("cli").read_bytes(), "model"), decode(compressed, model)) >= 30
    with pytest.raises(ValueError, match="corrupted"):
        decode(compressed[:-1], model)


def test_sparse_coder_accepts_image_model_atoms(model: DictionaryLearning) -> None:
    codes = SparseCoder(model.components_).transform(3 * model.components_[:2])
    assert codes[:, :2] == pytest.approx(3 * np.eye(2), abs=1e-4)


@pytest.mark.parametrize("original", [GRAY[:96, :90], COLOR[:96, :90]], ids=["gray", "color"])
def test_denoise_improves_psnr_in_any_units(original: np.ndarray) -> None:
    noisy = original + np.random.default_rng(0).normal(0, 20, original.shape)
    quantized = noisy.clip(0, 255).round().astype(np.uint8)
    for image, sigma, scale in [(noisy, None, 1), (noisy / 255, 20 / 255, 255), (quantized, 20, 1)]:
        input_copy = image.copy()
        denoised = denoise(image, sigma)
        assert (denoised.shape, denoised.dtype) == (image.shape, image.dtype)
        assert compute_psnr(denoised * scale, original) > compute_psnr(noisy, original) + 5
        assert np.array_equal(image, input_copy)


def test_denoise_preserves_alpha_channel() -> None:
    image = np.random.default_rng(0).random((20, 20, 4))
    assert np.array_equal(denoise(image)[..., 3], image[..., 3])


def test_audit_matches_cli(run_agent: Callable[[str], Any]) -> None:
    Image.fromarray(GRAY).save("gray.png")
    expected = run_agent("audit gray.png -o cli")
    actual = audit(GRAY, folder="python")
    assert (actual["verdict"], actual["default"]) == (expected["verdict"], expected["default"])
    assert np.array_equal(np.load("python/view.npy"), np.load("cli/view.npy"))


def test_audit_uses_model_transform(model: DictionaryLearning) -> None:
    assert audit([GRAY], model)["material"] == "wavelet_tiles"


@pytest.mark.parametrize(
    ("image", "pattern"),
    [
        (GRAY / 255, "no defined white level"),
        (-GRAY.astype(int), "between 0 and 65,535"),
        (COLOR.T, "shape"),
        (GRAY[0], "shape"),
        (GRAY[:0], "shape"),
    ],
)
def test_invalid_image_is_rejected(image: np.ndarray, pattern: str) -> None:
    with pytest.raises(ValueError, match=pattern):
        learn_pictures(image)
