"""Atomic file output: a failed write leaves the existing file intact."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replace_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the `with` block succeeds.

    A pipe or a device cannot be replaced, so it is yielded directly.
    """
    path = Path(path)
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device, such as /dev/stdout
        yield path
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: the directory {path.parent} does not exist")
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as written:
            os.fsync(written.fileno())
        if path.is_file():
            shutil.copymode(path, temporary_path)
        os.replace(temporary_path, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):  # a disk-full error has no file name
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
