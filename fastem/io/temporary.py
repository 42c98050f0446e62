"""Temporary files and arrays, with errors that name the temporary directory."""

import contextlib
import errno
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

TMPDIR_ADVICE = "Set TMPDIR to a directory with enough free space."


def _get_temporary_directory() -> str:
    directory = tempfile.gettempdir()
    requested = os.environ.get("TMPDIR")
    if requested and not os.path.isdir(requested):  # tempfile falls back to another directory silently
        warnings.warn(
            f"TMPDIR is {requested}, which is not a directory, so temporary files go to {directory}", stacklevel=1
        )
    return directory


def _make_write_error(error: OSError, directory: str, description: str) -> OSError:
    return OSError(
        error.errno,
        f"The temporary directory {directory} cannot store {description}: {error.strerror}. {TMPDIR_ADVICE}",
    )


def _remove_file(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not delete its parent's file
        with contextlib.suppress(OSError):
            os.remove(path)


class Spool:
    """A temporary file that is written once, and deleted when this object is garbage-collected."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._directory = _get_temporary_directory()
        try:
            descriptor, self.path = tempfile.mkstemp(prefix="fastem-", dir=self._directory)
        except OSError as error:
            raise _make_write_error(error, self._directory, f"a copy of {origin}") from None
        os.close(descriptor)
        weakref.finalize(self, _remove_file, self.path, os.getpid())

    @contextlib.contextmanager
    def open_for_writing(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "wb") as file:
                yield file
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            written = os.path.getsize(self.path)
            os.remove(self.path)
            description = f"more than {written / 1e6:,.1f} MB of the copy of {self._origin}"
            raise _make_write_error(error, self._directory, description) from None


def create_temporary_array(shape: tuple[int, ...], dtype: np.dtype) -> np.memmap:
    """Return an array backed by an anonymous temporary file.

    Free space is checked first, since writing to a mapped page on a full disk kills the process.
    """
    directory = _get_temporary_directory()
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    try:
        if shutil.disk_usage(directory).free < n_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with tempfile.TemporaryFile(dir=directory) as file:
            return np.memmap(file, dtype, "w+", shape=shape)
    except OSError as error:
        raise _make_write_error(error, directory, f"a result of {n_bytes / 1e6:,.1f} MB") from None
