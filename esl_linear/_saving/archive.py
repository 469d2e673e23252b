"""A zip file of JSON and NumPy arrays, which holds plain data and can run no code."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from esl_linear.errors import EslLinearError

FORMAT, VERSION = "esl_linear fit", 1
_INDEX = "fit.json"

# A value that JSON lacks is {tag: parts}. Each entry has a type, its parts, and the way back.
_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "scalar": (np.generic, np.asarray, lambda array: array[()]),
    "float": (float, repr, float),
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda d: [list(item) for item in d.items()], dict),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "range": (range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    "objects": (np.ndarray, np.ndarray.tolist, lambda items: np.array(items, object)),
    "series": (pd.Series, lambda s: [s.to_numpy(), s.index.tolist()], lambda p: pd.Series(*p)),
    "timestamp": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, lambda span: pd.Timedelta(span).value, pd.Timedelta),
}


def is_plain(value: Any) -> bool:
    """Whether a user's value can be stored."""
    try:
        _encoded(value, [], records=False)
    except (EslLinearError, RecursionError):
        return False
    return True


def _encoded(value: Any, arrays: list[Any], records: bool = True) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [_encoded(item, arrays, records) for item in value]
    if kind is np.ndarray and not value.dtype.hasobject:
        arrays.append(value)
        return {"array": f"{len(arrays)}.npy"}
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
        if records:
            fields = {name: _encoded(getattr(value, name), arrays) for name in names}
            return {"record": kind.__name__, "fields": fields}
    elif not isinstance(value, dict | np.ndarray) or kind in (dict, OrderedDict, np.ndarray):
        # A defaultdict or a masked array would come back as something that acts otherwise.
        for tag, (base, parts, _) in _TAGS.items():
            if isinstance(value, base):
                return {tag: _encoded(parts(value), arrays, records)}
    raise EslLinearError(
        f"The formula depends on a {kind.__name__}, which cannot be saved. "
        "Compute that term as a column, and fit again."
    )


def write(path: Any, content: Any) -> None:
    """Write beside the target, then rename, so that a failure leaves any old file whole."""
    arrays: list[Any] = []
    index = {"format": FORMAT, "version": VERSION, "content": _encoded(content, arrays)}
    target = _as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise EslLinearError(f"{path} is a folder or a device. Give the path of a file.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                with archive.open(_INDEX, "w") as member:  # undated, so equal fits give equal files
                    member.write(json.dumps(index, allow_nan=False).encode())
                for number, array in enumerate(arrays, 1):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:  # name the user's path, not ours
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def read(path: Any, records: Mapping[str, type], rebuild: Callable[[Any], Any]) -> Any:
    """``rebuild`` of a file's content, in which only the classes in ``records`` may appear."""
    with open(_as_path(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                index = json.loads(archive.read(_INDEX))
                if index["format"] != FORMAT or index["version"] < 1:
                    raise ValueError
                if index["version"] > VERSION:
                    raise EslLinearError(
                        f"{path} has format version {index['version']}, which is newer than this "
                        f"release reads ({VERSION}). Upgrade esl_linear."
                    )
                return rebuild(_decoded(index["content"], archive, records))
        except EslLinearError:
            raise
        except Exception as error:  # a damaged file can fail in any way
            raise EslLinearError(
                f"{path} is not a fit saved by esl_linear, or it is damaged or cut short. "
                "Write it again with results.save(path)."
            ) from error


def _decoded(value: Any, archive: zipfile.ZipFile, records: Mapping[str, type]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, archive, records) for item in value]
    if not isinstance(value, dict):
        return value
    if "record" in value:
        fields = {name: _decoded(item, archive, records) for name, item in value["fields"].items()}
        return records[value["record"]](**fields)
    ((tag, parts),) = value.items()
    if tag == "array":  # read to its end, where the checksum is tested
        return np.lib.format.read_array(io.BytesIO(archive.read(parts)), allow_pickle=False)
    return _TAGS[tag][2](_decoded(parts, archive, records))


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise EslLinearError(f"The path must be a string or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()
