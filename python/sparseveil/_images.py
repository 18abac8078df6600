"""Functions on images: arrays of shape (height, width), or with 1 to 4 channels, alpha last."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import reject_masked_values
from ._context import ContextOptions, StrPath, ensure_key, open_context
from ._dictionary_learning import DictionaryLearning
from ._validation import ensure_contiguous, validate_optional_count, validate_seed

Image: TypeAlias = NDArray[Any]
ModelSource: TypeAlias = DictionaryLearning | StrPath


def learn_pictures(
    pictures: Image | Sequence[Image],
    *,
    n_components: int | None = None,
    max_iter: int | None = None,
    random_state: int | np.random.RandomState | None = None,
    **options: Unpack[ContextOptions],
) -> DictionaryLearning:
    """Learns a model for `compress` from one or more images, like `learn --preset compression`."""
    atom_count = validate_optional_count(n_components, "n_components")
    iteration_count = validate_optional_count(max_iter, "max_iter")
    images = _convert_image_dtypes(pictures)
    seed = validate_seed(random_state)
    with open_context(**options) as context:
        ensure_key(context)
        model = _native.learn_images(context, images, atom_count, iteration_count, seed)
    return DictionaryLearning._from_model(model, dict(options))


def compress(
    picture: Image,
    model: ModelSource,
    *,
    psnr: float | None = None,
    bpp: float | None = None,
    rms: float | None = None,
    **options: Unpack[ContextOptions],
) -> bytes:
    """Compresses `picture` to exactly one target: `psnr` (dB), `bpp` (bits per pixel) or `rms`."""
    with _open_model(model, options) as (context, native_model):
        image = _convert_image_dtype(picture)
        return _native.compress_image(context, native_model, image, psnr, bpp, rms)


def decode(file: bytes, model: ModelSource, **options: Unpack[ContextOptions]) -> Any:
    """Decodes a compressed, encrypted or codes file to an array, or a list for several inputs."""
    with _open_model(model, options) as (context, native_model):
        arrays = native_model.decode_bytes(context, bytes(memoryview(file)))
    return arrays[0] if len(arrays) == 1 else arrays


def denoise(
    picture: Image,
    sigma: float | None = None,
    *,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Image:
    """Removes Gaussian noise, preserving the shape and dtype. Requires no key or server.

    A float `picture` may be in any units. `sigma` is the standard deviation of the noise in those
    units, or None to estimate it.
    """
    _check_image_array(picture)
    with open_context(n_jobs=n_jobs, verbose=verbose) as context:
        if picture.dtype.kind != "f":
            denoised = _native.denoise_image(context, _convert_image_dtype(picture), sigma)
            return denoised.reshape(picture.shape).astype(picture.dtype, copy=False)
        pixels = np.atleast_3d(picture).copy()
        channels = range(3 if pixels.shape[2] > 2 else 1)
        planes = [ensure_contiguous(pixels[..., channel], np.float32) for channel in channels]
        pixels[..., channels] = np.dstack(_native.denoise_planes(context, planes, sigma))
        return pixels.reshape(picture.shape)


def audit(
    pictures: Image | Sequence[Image],
    model: ModelSource | None = None,
    *,
    folder: StrPath | None = None,
    **options: Unpack[ContextOptions],
) -> dict[str, Any]:
    """Measures locally what a server can recover from the ciphertext of `pictures`.

    Audits encoding with `model`, or learning on pixel patches if `model` is None. Returns the
    command line's JSON report. Writes the HTML report and `view.npy` to the directory `folder`,
    unless `folder` is None.
    """
    images = _convert_image_dtypes(pictures)
    with TemporaryDirectory() as temporary_directory:
        output_directory = folder or temporary_directory
        if model is None:
            with open_context(**options) as context:
                report = _native.audit_images(context, images, None, output_directory)
        else:
            with _open_model(model, options) as (context, native_model):
                report = _native.audit_images(context, images, native_model, output_directory)
    return dict(json.loads(report))


@contextmanager
def _open_model(
    model: ModelSource, options: ContextOptions
) -> Iterator[tuple[_native.CallContext, _native.Model]]:
    """Yields the context and the native `model`. `options` override an estimator's parameters."""
    if not isinstance(model, DictionaryLearning):
        model = DictionaryLearning.load(model, **options)
    with model._open_context(**options) as context:
        yield context, model._open_model(context)


def _check_image_array(image: Image) -> None:
    if not isinstance(image, np.ndarray):
        raise TypeError(f"an image must be a NumPy array, got {type(image).__name__}")
    reject_masked_values(image, "picture")
    if image.shape[2:] not in [(), (1,), (2,), (3,), (4,)] or image.ndim < 2 or not image.size:
        raise ValueError(
            f"image shape must be (height, width) or (height, width, 1 to 4), got {image.shape}"
        )


def _convert_image_dtype(image: Image) -> Image:
    """Returns `image` as uint8 or uint16. Other integer dtypes convert by maximum value."""
    _check_image_array(image)
    if image.dtype.kind not in "iu":
        raise ValueError(
            f"an image of dtype {image.dtype} has no defined white level; scale it to uint8 or "
            "uint16, as in (image * 255).round().astype('uint8')"
        )
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return ensure_contiguous(image, image.dtype.type)
    if image.min() < 0 or image.max() > 65_535:
        raise ValueError(
            f"pixel values must be between 0 and 65,535, got {image.min()} to {image.max()}"
        )
    return ensure_contiguous(image, np.min_scalar_type(image.max()))


def _convert_image_dtypes(images: Image | Sequence[Image]) -> list[Image]:
    return list(map(_convert_image_dtype, [images] if isinstance(images, np.ndarray) else images))
