"""Exceptions that have no built-in equivalent."""


class WrongKeyError(ValueError):
    """The key is missing, requires a passphrase, or does not match the model or the file."""


class DishonestServerError(RuntimeError):
    """The server's response failed verification."""
