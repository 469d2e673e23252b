"""A zip file of JSON and NumPy arrays, which holds plain data and can run no code."""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from esl_linear._types import Array
from esl_linear.errors import EslLinearError

FilePath: TypeAlias = str | os.PathLike[str]
Json: TypeAlias = Any  # whatever json.loads gives; the schema checks its types
Arrays = dict[str, Array]  # by the name of the member

_INDEX = "fit.json"
# Deflate can inflate 1,032-fold. A long index that comes near that is padding, not a fit.
_LONG_INDEX = 2**22
_MAX_INFLATION = 250
# An empty array has no bytes to bound its other dimensions.
_MAX_EMPTY_DIMENSION = 10**7


def add(arrays: Arrays, array: Array) -> str:
    """Add an array as the next member of the archive, and return its name."""
    name = f"{len(arrays) + 1}.npy"
    arrays[name] = array
    return name


def write(path: FilePath, index: Json, arrays: Arrays, check: Callable[[Path], None]) -> None:
    """Write an archive beside the target, ``check`` it, and then rename it.

    A failure at any step therefore leaves an older file whole.
    """
    target = _as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise EslLinearError(f"{path} is a folder or a device. Give the path of a file.")
    # A rename would replace a read-only file, and so would anything that an administrator does.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            _pack(file, json.dumps(index, allow_nan=False).encode(), arrays)
            file.flush()
            os.fsync(file.fileno())
        check(scratch)
        os.replace(scratch, target)
    except OSError as error:  # name the user's path, not ours
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _pack(file: IO[bytes], index: bytes, arrays: Arrays) -> None:
    """Write the zip file. Its members have no dates, so that equal fits give equal files."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        method = zipfile.ZIP_STORED if len(index) > _LONG_INDEX else zipfile.ZIP_DEFLATED
        archive.writestr(zipfile.ZipInfo(_INDEX), index, method)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextlib.contextmanager
def open_archive(path: FilePath) -> Iterator[Archive]:
    """Yield a file to read from. Any error while it is open is reported as damage to the file."""
    with open(_as_path(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                yield Archive(members, os.fstat(file.fileno()).st_size)
        except EslLinearError:
            raise
        except Exception as error:  # a damaged file can fail in any way
            raise EslLinearError(
                f"{path} is not a fit saved by esl_linear, or it is damaged or cut short. "
                "Write it again with results.save(path), or if a newer release wrote it, upgrade."
            ) from error


class _Header(NamedTuple):
    """What a .npy member says of its array."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[np.generic]


class Archive:
    """A file's members. Reading takes memory in proportion to the file, whatever they claim."""

    def __init__(self, members: zipfile.ZipFile, size: int) -> None:
        self._members = members
        listed = members.infolist()
        if {member.compress_type for member in listed} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ValueError("a member has a compression that can inflate without limit")
        if sum(member.compress_size for member in listed) > size:
            raise ValueError("the members overlap")

    def index(self) -> Json:
        """Return the parsed JSON document."""
        info = self._members.getinfo(_INDEX)
        if info.file_size > max(_LONG_INDEX, _MAX_INFLATION * info.compress_size):
            raise ValueError("the index inflates too far")
        with self._members.open(info) as member:
            return json.loads(member.read(info.file_size))

    def outline(self, name: str) -> Array:
        """Return a stand-in that has an array's shape and type, but takes no memory."""
        with self._members.open(name) as member:
            shape, _, dtype = self._header(name, member)
        return np.broadcast_to(np.empty((), dtype), shape)

    def array(self, name: str) -> Array:
        """Return an array. It is read to the end of its member, where the checksum is tested."""
        with self._members.open(name) as member:
            shape, fortran, dtype = self._header(name, member)
            data = bytearray(member.read(math.prod(shape) * dtype.itemsize))
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")

    def scalar(self, name: str) -> float:
        """Return the number in an array of no dimensions."""
        if self.outline(name).ndim:
            raise ValueError(f"{name} is not a number")
        number: float = self.array(name).item()
        return number

    def _header(self, name: str, member: IO[bytes]) -> _Header:
        """Read and return a member's header, or raise if it does not match the member's size."""
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} has an unknown header")
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(member)
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or member.tell() + size != self._members.getinfo(name).file_size:
            raise ValueError(f"{name} does not hold what its header says")
        if not size and max(shape, default=0) > _MAX_EMPTY_DIMENSION:
            raise ValueError(f"{name} is empty, but claims to be long")
        return _Header(shape, fortran, dtype)


def _as_path(path: FilePath) -> Path:
    """Return the user's path as a Path, with ~ expanded."""
    if not isinstance(path, str | os.PathLike):
        raise EslLinearError(f"The path must be a string or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()
