"""Builds the `CallContext` of one API call from its key, server and progress options."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, TypeAlias, TypedDict

from tqdm import tqdm

from ._native import CallContext
from ._validation import validate_thread_count

StrPath: TypeAlias = str | os.PathLike[str]

PROGRESS_DELAY_SECONDS = 1


class ContextOptions(TypedDict, total=False):
    """The parameters that all functions and estimators share."""

    key: StrPath | None
    server: str | None
    token_file: StrPath | None
    ca: StrPath | None
    n_jobs: int | None
    verbose: bool | None


class ProgressReporter:
    """Draws one progress bar per stage.

    If `verbose` is None, bars appear only in a terminal or notebook, after PROGRESS_DELAY_SECONDS.
    """

    def __init__(self, verbose: bool | None) -> None:
        self._verbose = verbose
        self._bar: Any = None

    def report_progress(self, stage: str, completed: int, total: int) -> None:
        if not (_is_interactive() if self._verbose is None else self._verbose):
            return
        if self._bar is None or self._bar.desc != stage:
            self.close()
            delay = 0 if self._verbose else PROGRESS_DELAY_SECONDS
            self._bar = tqdm(
                desc=stage, total=total, unit="", leave=self._verbose or False, delay=delay
            )
        self._bar.update(completed - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def open_context(
    *,
    key: StrPath | None = None,
    server: str | None = None,
    token_file: StrPath | None = None,
    ca: StrPath | None = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Iterator[CallContext]:
    thread_count = None if n_jobs is None else validate_thread_count(n_jobs)
    with closing(ProgressReporter(verbose)) as reporter:
        yield CallContext(key, server, token_file, ca, thread_count, reporter.report_progress)


def ensure_key(context: CallContext) -> None:
    """Creates the default key file, unless the file exists or a key path is configured."""
    if path := context.create_default_key():
        message = "sparseveil created a key at %s; back it up, because every model requires it"
        logging.getLogger("sparseveil").warning(message, path)


class ContextMixin:
    """Mixin for an estimator whose parameters include the `ContextOptions`."""

    def _open_context(self, **overrides: Any) -> AbstractContextManager[CallContext]:
        options = {name: getattr(self, name) for name in ContextOptions.__annotations__}
        return open_context(**options | overrides)
