"""Adds white Gaussian noise to clean 8-bit images, and measures the PSNR after `denoise`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from agent import AgentRunner
from numpy.typing import NDArray
from PIL import Image

COLUMNS = ("Image", "σ", "Noisy", "σ given", "σ estimated", "Clipped to 8 bits", "Seconds")
SEED_COUNT = 3


def compute_psnr(clean: NDArray[np.float64], estimate: NDArray[np.float64]) -> float:
    return float(10 * np.log10(255**2 / np.mean((clean - estimate) ** 2)))


def measure_denoising(
    agent: AgentRunner, clean: NDArray[np.float64], sigma: int, seed: int
) -> list[float]:
    noisy = clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)
    np.save(agent.directory / "noisy.npy", noisy.astype(np.float32))
    Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8)).save(agent.directory / "noisy.png")
    psnr_values = [compute_psnr(clean, noisy)]
    seconds = []
    for source in (f"noisy.npy --sigma {sigma}", "noisy.npy", "noisy.png"):
        seconds.append(agent.run_command(f"denoise {source} -o out.npy").seconds)
        psnr_values.append(compute_psnr(clean, np.load(agent.directory / "out.npy")))
    return [*psnr_values, float(np.median(seconds))]


def run_benchmark(agent: AgentRunner, image_paths: list[Path]) -> Iterator[list[str]]:
    for image_path in image_paths:
        clean = np.asarray(Image.open(image_path), np.float64)
        for sigma in (10, 25, 50):
            means = np.mean(
                [measure_denoising(agent, clean, sigma, seed) for seed in range(SEED_COUNT)], axis=0
            )
            yield [image_path.stem, str(sigma), *(f"{mean:.2f}" for mean in means)]
