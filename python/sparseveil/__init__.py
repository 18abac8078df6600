"""Dictionary learning and sparse coding on a server that receives only ciphertext."""

from . import _native
from ._classifier import SparseClassifier
from ._dictionary_learning import DictionaryLearning
from ._errors import DishonestServerError, WrongKeyError
from ._images import audit, compress, decode, denoise, learn_pictures
from ._sparse_coder import SparseCoder

__all__ = [
    "DictionaryLearning",
    "DishonestServerError",
    "SparseClassifier",
    "SparseCoder",
    "WrongKeyError",
    "audit",
    "compress",
    "decode",
    "denoise",
    "learn_pictures",
]
__version__ = _native.VERSION
