"""Models that are pickled as encrypted model files, and decrypted on first use.

Pickles contain the names of this module, of its classes, and of `_kind` and `_file`.
"""

from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._native import CallContext, Classifier, Model

NativeModel = TypeVar("NativeModel", Model, Classifier)


class Sealed(Generic[NativeModel]):
    # Unpickling restores only `_kind` and `_file`, so other attributes need class-level defaults.
    _model: NativeModel | None = None
    _file: bytes | None = None

    def __init__(self, model: NativeModel) -> None:
        self._kind: type[NativeModel] = type(model)
        self._model = model

    def __getstate__(self) -> dict[str, object]:
        # `_file` is cached, because sealing uses a random nonce and joblib caches by pickle hash.
        if self._file is None and self._model is not None:
            self._file = self._model.to_bytes()
        return {"_kind": self._kind, "_file": self._file}

    def open_model(self, context: CallContext) -> NativeModel:
        if self._model is None:
            self._model = self._kind.from_bytes(context, self._file or b"")
        return self._model


class Dictionary(Sealed[Model]):
    _atoms: NDArray[np.floating] | None = None

    def get_atoms(self, context: CallContext) -> NDArray[np.floating]:
        if self._atoms is None:
            self._atoms = self.open_model(context).decrypt_atoms(context)
            # The array is a copy, so a write would not update the model.
            self._atoms.flags.writeable = False
        return self._atoms
