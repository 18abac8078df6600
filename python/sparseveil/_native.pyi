from collections.abc import Callable
from pathlib import Path
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ._context import StrPath

__all__ = [
    "VERSION",
    "CallContext",
    "Classifier",
    "Model",
    "audit_images",
    "compress_image",
    "denoise_image",
    "denoise_planes",
    "learn_images",
]

VERSION: str

@final
class CallContext:
    def __new__(
        cls,
        key_path: StrPath | None,
        server_url: str | None,
        token_path: StrPath | None,
        ca_path: StrPath | None,
        thread_count: int | None,
        progress_callback: Callable[[str, int, int], None],
    ) -> CallContext: ...
    def create_default_key(self) -> Path | None: ...

@final
class Model:
    @staticmethod
    def from_bytes(context: CallContext, bytes: bytes) -> Model: ...
    @staticmethod
    def from_signals(
        context: CallContext,
        signals: NDArray[np.floating],
        settings_json: str,
        initial_atoms: NDArray[np.float64] | None,
        allow_fewer_atoms: bool,
        column_names: list[str] | None,
    ) -> Model: ...
    def adapt_atoms(self, context: CallContext, signals: NDArray[np.floating]) -> Model: ...
    def compute_codes(
        self, context: CallContext, signals: NDArray[np.floating], pursuit_json: str
    ) -> tuple[list[NDArray[Any]], int]: ...
    def decode_bytes(self, context: CallContext, bytes: bytes) -> list[NDArray[Any]]: ...
    def decrypt_atoms(self, context: CallContext) -> NDArray[np.floating]: ...
    def get_error_history(self) -> NDArray[np.float64]: ...
    def get_settings_json(self) -> str: ...
    def accepts_rows(self) -> bool: ...
    def describe_input(self) -> str: ...
    def get_column_names(self) -> list[str]: ...
    def to_bytes(self) -> bytes: ...
    def save_file(self, path: StrPath, force: bool) -> None: ...

@final
class Classifier:
    @staticmethod
    def from_bytes(context: CallContext, bytes: bytes) -> Classifier: ...
    @staticmethod
    def from_samples(
        context: CallContext,
        samples: NDArray[np.floating],
        labels: list[str],
        column_names: list[str] | None,
        options: tuple[int | None, int | None, int | None],
    ) -> Classifier: ...
    def compute_scores(
        self, context: CallContext, samples: NDArray[np.floating]
    ) -> NDArray[np.float64]: ...
    def get_labels(self) -> list[str]: ...
    def get_feature_count(self) -> int: ...
    def get_column_names(self) -> list[str]: ...
    def to_bytes(self) -> bytes: ...
    def save_file(self, path: StrPath, force: bool) -> None: ...

def learn_images(
    context: CallContext,
    images: list[NDArray[Any]],
    atom_count: int | None,
    iteration_count: int | None,
    seed: int,
) -> Model: ...
def compress_image(
    context: CallContext,
    model: Model,
    image: NDArray[Any],
    psnr: float | None,
    bpp: float | None,
    rms: float | None,
) -> bytes: ...
def denoise_image(
    context: CallContext, image: NDArray[Any], sigma: float | None
) -> NDArray[Any]: ...
def denoise_planes(
    context: CallContext, planes: list[NDArray[np.float32]], sigma: float | None
) -> list[NDArray[np.float32]]: ...
def audit_images(
    context: CallContext, images: list[NDArray[Any]], model: Model | None, output_directory: StrPath
) -> str: ...
