"""On-disk cache of compiled kernels.

Numba's cache misses edits to callees in other files, shares one index file between signatures, and needs a writable
directory even to read. Here each signature has one file, named by a hash of every input that determines its code. A
*build* is one source tree with one set of library versions; several builds may share a directory.

A release wheel also contains read-only entries for a few CPU levels, which are searched first.
"""

import contextlib
import functools
import gc
import hashlib
import importlib.machinery
import importlib.resources
import multiprocessing
import os
import pkgutil
import platform
import re
import sys
import time
import uuid
import weakref
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
lazy from platformdirs import user_cache_path

from .cpu_levels import CpuLevel, get_cpu_constants, list_supported_levels
from .numba_compat import (
    BaseContext,
    Codegen,
    CompileResult,
    NullCache,
    deserialize_compile_result,
    serialize_compile_result,
    set_dispatcher_cache,
)

PACKAGE_DIRECTORY = Path(__file__).parents[1]
PRECOMPILED_DIRECTORY = PACKAGE_DIRECTORY / "precompiled"  # only in a release wheel; one subdirectory per CPU level
# These packages import no others, so they contain every function and constant that is compiled into a cached kernel.
COMPILED_PACKAGES = ("engine", "kernels")
CHECKSUM_BYTES = hashlib.sha256().digest_size
SECONDS_PER_DAY = 24 * 3600
MAX_UNUSED_SECONDS = 35 * SECONDS_PER_DAY  # keeps the entries of a monthly job in another environment
MAX_OTHER_BUILD_BYTES = 256 << 20  # enough for the kernels of several builds

# Matches a cache entry or its temporary file. The package's __pycache__ also contains other files.
_CACHE_FILE_PATTERN = re.compile(r".+-(?P<build>[0-9a-f]{8})[0-9a-f]{16}\.nbc|[0-9a-f]{32}\.tmp")

KernelSignature = tuple[str, tuple[types.Type, ...]]  # a kernel's name and argument types
DISPATCHERS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # each imported kernel, by name


def get_cache_directories() -> list[Path]:
    """Return the cache directories in search order. New entries go to the first writable one."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "fastem"]
    return [PACKAGE_DIRECTORY / "__pycache__", user_cache_path("fastem")]


def _iterate_module_files(directory: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yield (`prefix`/relative path, content) for each module below `directory`, possibly in a zip, in name order."""
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):  # a sourceless installation has .pyc files in place of the sources
            yield f"{prefix}/{entry.name}", entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _iterate_module_files(entry, f"{prefix}/{entry.name}")


@functools.cache
def _compute_portable_fingerprint() -> str:
    """Return the SHA-256 hex digest of Python's ABI, Numba's version and settings, and `COMPILED_PACKAGES`."""
    abi = sys.implementation.cache_tag, importlib.machinery.EXTENSION_SUFFIXES, platform.machine()
    settings = numba.config.BOUNDSCHECK, int(numba.config.OPT)
    digest = hashlib.sha256(repr((abi, numba.__version__, llvmlite.__version__, settings)).encode())
    for package in COMPILED_PACKAGES:
        for path, content in _iterate_module_files(importlib.resources.files("fastem") / package, package):
            digest.update(f"{path} {len(content)} ".encode() + content)
    return digest.hexdigest()


def _compute_fingerprint() -> str:
    """Return a digest that also covers the exact versions of Python and NumPy, which a wheel cannot require."""
    return hashlib.sha256(repr((_compute_portable_fingerprint(), sys.version, np.__version__)).encode()).hexdigest()


def _get_build_id() -> str:
    """Return the fingerprint prefix that is in the file name of every entry of this build."""
    return _compute_fingerprint()[:8]


def evict_entries(directory: Path) -> None:
    """Delete other builds' entries from `directory`, if unused for `MAX_UNUSED_SECONDS`.

    Also delete their least recently used entries beyond `MAX_OTHER_BUILD_BYTES`. Entries are read in one call and
    replaced atomically, so at worst a concurrent process recompiles a kernel.
    """
    other_entries = []
    for path in directory.iterdir():
        match = _CACHE_FILE_PATTERN.fullmatch(path.name)
        if match and match["build"] != _get_build_id():
            with contextlib.suppress(OSError):  # another process may have deleted the file
                other_entries.append((path, path.stat()))
    other_entries.sort(key=lambda other_entry: other_entry[1].st_mtime, reverse=True)
    n_bytes = 0
    for path, status in other_entries:
        n_bytes += status.st_size
        if n_bytes > MAX_OTHER_BUILD_BYTES or time.time() - status.st_mtime > MAX_UNUSED_SECONDS:
            with contextlib.suppress(OSError):
                path.unlink()


_evict_entries_once = functools.cache(evict_entries)


def _read_entry(path: Path) -> bytes | None:
    """Return the payload at `path`, or None if it is missing or fails its checksum: corrupt code would crash."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def _read_and_touch_entry(path: Path) -> bytes | None:
    """Like `_read_entry`, but record the use for `evict_entries`, with at most one write a day."""
    with contextlib.suppress(OSError):  # the entry may be missing, or the directory read-only
        if time.time() - path.stat().st_mtime > SECONDS_PER_DAY:
            os.utime(path)
    return _read_entry(path)


def _write_entry(path: Path, content: bytes) -> None:
    """Atomically write `content` to `path`, preceded by its SHA-256 checksum."""
    temporary_path = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_qualified_name(definition: Any) -> str:
    """Return "module.name" for a function or class."""
    return f"{definition.__module__}.{definition.__qualname__}"


def _describe_type(numba_type: types.Type) -> str:
    """Return a cache key for `numba_type`. Numba's name for a NamedTuple omits its module and its field names."""
    if not isinstance(numba_type, types.BaseTuple):
        return str(numba_type)
    members = ", ".join(map(_describe_type, numba_type))
    if isinstance(numba_type, types.BaseNamedTuple):
        return f"{get_qualified_name(numba_type.instance_class)}{numba_type.fields}({members})"
    return f"({members})"


def make_precompiled_path(kernel: KernelSignature, level: CpuLevel) -> Path:
    """Return the path, relative to `PRECOMPILED_DIRECTORY`, of the entry that this process may load for `level`."""
    name, signature = kernel
    key = repr((_compute_portable_fingerprint(), [*map(_describe_type, signature)], level, get_cpu_constants()))
    return Path(level.name, f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc")


@functools.cache
def _announce_compilation() -> None:
    """Tell a terminal, once, why the call is slow. Worker processes would repeat the message, so they skip it."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # `sys.stderr` may be None, replaced or closed
        if sys.stderr.isatty() and multiprocessing.parent_process() is None:
            print("fastem: compiling kernels for this CPU; later runs load them from a cache", file=sys.stderr)


class KernelCache(NullCache):
    """A Numba dispatcher cache with one file per signature; `name` is the file name prefix, unique per kernel."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _make_file_name(self, signature: tuple[types.Type, ...], codegen: Codegen) -> str:
        key = repr((_compute_fingerprint(), [*map(_describe_type, signature)], codegen.magic_tuple()))
        return f"{self._name}-{_get_build_id()}{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"

    def iterate_entries(self, signature: tuple[types.Type, ...], codegen: Codegen) -> Iterator[bytes | None]:
        """Yield the payload, or None, at each path that may hold the kernel for `signature`."""
        for level in list_supported_levels():
            yield _read_entry(PRECOMPILED_DIRECTORY / make_precompiled_path((self._name, signature), level))
        for directory in get_cache_directories():
            yield _read_and_touch_entry(directory / self._make_file_name(signature, codegen))

    def load_overload(self, sig: tuple[types.Type, ...], target_context: BaseContext) -> CompileResult | None:
        for content in filter(None, self.iterate_entries(sig, target_context.codegen())):
            return deserialize_compile_result(target_context, content)
        _announce_compilation()
        return None

    def save_overload(self, sig: tuple[types.Type, ...], cres: CompileResult) -> None:
        content = serialize_compile_result(cres)
        for directory in get_cache_directories():
            with contextlib.suppress(OSError):
                directory.mkdir(parents=True, exist_ok=True)
                _evict_entries_once(directory)
                _write_entry(directory / self._make_file_name(sig, cres.codegen), content)
                return


@contextlib.contextmanager
def _disable_garbage_collector() -> Iterator[None]:
    """Disable garbage collection, which takes a tenth of compile time: Numba creates millions of long-lived objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def attach_cache(dispatcher: Any, name: str) -> Any:
    """Install a `KernelCache` with the prefix `name` on `dispatcher`, and return `dispatcher`."""
    if not numba.config.DISABLE_JIT:  # otherwise `dispatcher` is a Python function that raises
        set_dispatcher_cache(dispatcher, KernelCache(name))
        dispatcher.compile = _disable_garbage_collector()(dispatcher.compile)
        DISPATCHERS[name] = dispatcher
    return dispatcher


def get_loaded_kernels() -> set[KernelSignature]:
    """Return every kernel signature that this process has compiled or loaded."""
    return {(name, signature) for name, dispatcher in DISPATCHERS.items() for signature in dispatcher.signatures}


@functools.cache
def import_all_kernels() -> None:
    """Fill `DISPATCHERS`."""
    for package in COMPILED_PACKAGES:
        for module in pkgutil.walk_packages([str(PACKAGE_DIRECTORY / package)], f"fastem.{package}."):
            importlib.import_module(module.name)


def find_stored_entry(kernel: KernelSignature) -> bytes | None:
    """Return the payload that a new process would load for `kernel`, or None if it would compile."""
    import_all_kernels()
    name, signature = kernel
    return next(filter(None, KernelCache(name).iterate_entries(signature, DISPATCHERS[name].targetctx.codegen())), None)


def export_entry(kernel: KernelSignature, level: CpuLevel, directory: Path) -> None:
    """Compile `kernel` without running it, and write it below `directory`. Numba's target must be exactly `level`."""
    name, signature = kernel
    if (level.cpu_name, ",".join(level.features)) != (numba.config.CPU_NAME, numba.config.CPU_FEATURES):
        raise ValueError(f"NUMBA_CPU_NAME={numba.config.CPU_NAME} and NUMBA_CPU_FEATURES must be those of {level}")
    import_all_kernels()
    DISPATCHERS[name].compile(signature)
    if (content := find_stored_entry(kernel)) is None:
        raise OSError(f"{name} was not saved, since none of {get_cache_directories()} is writable")
    path = directory / make_precompiled_path(kernel, level)
    path.parent.mkdir(parents=True, exist_ok=True)
    _write_entry(path, content)
