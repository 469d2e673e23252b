"""The levels of a categorical variable, the contrasts that code them, and checks that it is one."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd
import patsy
from pandas.api import types

from esl_linear._checks import listing, quoted

Label: TypeAlias = Hashable  # one value of a categorical variable: text, a number, a date, ...

MAX_LEVELS = 5_000

_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_FORMATTED_NUMBER = re.compile(r"\s*[-+−(<>]?[$€£¥]?\s*-?\d[\d.,'\s]*([eE][-+]?\d+)?[-%$€£)]?\s*")
# Matched exactly, since "Nan", "None" and "NA" are also a name, a category and a country.
MISSING_MARKS = {"?", "-", "--", "—", ".", "nan", "NaN", "<NA>", "NaT", "NULL", "#N/A"}
MISSING_MARKS |= {"n.a.", "N.A.", "n/a", "N/A"}
# An open or closed range, such as 3+, 10-19 or 5 or more, is a level and no missing value.
_RANGE = re.compile(r"\s*(\d[\d.]*\s*(\+|(-|–|to)\s*\d[\d.]*|(or|and) \w+)|[<>≤≥]=?\s*\d[\d.]*)\s*")
_MOST_SCALE_POINTS = 20  # more distinct numbers than this are measurements
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff"))  # a space of no width, and a byte-order mark


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """Labels in their natural order. Mixed types are grouped by type."""
    labels = list(labels)
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, str(label)))


def level_key(label: object) -> str | int | float:
    """A label as plain data. Dates, intervals and the like are known by their ``repr``."""
    if isinstance(label, pd.Timestamp) and label.tz:  # one instant is one level, in any zone
        label = label.tz_convert("UTC")
    return label if isinstance(label, str | int | float) else repr(label)


def misread_numbers(name: str, counts: Counter[Label]) -> str | None:
    """Return why labels that look like numbers were read as text, and the remedy; or None."""
    texts = {str(label): count for label, count in counts.items()}
    plain = {text for text in texts if _PLAIN_NUMBER.fullmatch(text)}
    ranges = [text for text in texts if _RANGE.fullmatch(text)]
    whole = all(text.strip().isdigit() for text in plain)
    if ranges and whole and len(texts) <= _MOST_SCALE_POINTS and MISSING_MARKS.isdisjoint(texts):
        return None
    formatted = [t for t in texts if t not in plain and _FORMATTED_NUMBER.fullmatch(t)]
    numeric = [*plain, *formatted]
    most_rows = 2 * sum(texts[text] for text in numeric) >= counts.total()
    if not most_rows and len(numeric) <= 0.8 * len(texts):
        return None
    if formatted and _DATE.match(formatted[0]):
        return None
    if ranges:
        return (
            f"{name!r} holds numbers, but also bounds or ranges such as {ranges[0]!r}. These are "
            "not missing: choose a number for each, then convert it with pd.to_numeric."
        )
    if formatted:
        remedy = (
            "remove the symbols, put a plain - before any number that they mark as negative, and "
            "convert it with pd.to_numeric"
        )
        if "," in formatted[0]:
            remedy = "read the file with decimal=',' or thousands=',', whichever it uses"
        return f"{name!r} holds numbers written as text, such as {formatted[0]!r}: {remedy}."
    if others := [text for text in texts if text not in plain]:
        return (
            f"{name!r} holds numbers, but also {listing(others, 3)}. Only if that means missing, "
            f"read the file with na_values={others[:3]}. Otherwise correct those cells, or remove "
            "rows that are not data, and convert it with pd.to_numeric."
        )
    if len(plain) > _MOST_SCALE_POINTS or not all(isinstance(label, str) for label in counts):
        return (
            f"{name!r} holds numbers as text: convert it with pd.to_numeric, unless they are codes."
        )
    return None


def text_hint(name: str, column: pd.Series) -> str:
    """A sentence about a column that holds text, for an error that needed numbers."""
    if not types.is_string_dtype(column.dtype):
        return ""
    labels = column.dropna().iloc[:100_000].tolist()
    counts: Counter[Label] = Counter(x for x in labels if isinstance(x, str | int | float))
    if not any(isinstance(label, str) for label in counts):
        return ""
    return " " + describe_text(name, counts)


def describe_text(name: str, counts: Counter[Label]) -> str:
    """What a text column seems to hold, and how to convert it."""
    example = next(iter(counts))
    if not isinstance(example, str | int | float):
        return f"{name!r} holds labels such as {quoted(example)}."
    if _DATE.match(str(example)):
        order = "" if "-" in str(example)[:5] else ", with a format= that says if the day is first"
        remedy = f"convert it with pd.to_datetime{order}"
        return f"{name!r} holds dates as text, such as {example!r}: {remedy}."
    remedy = ": convert it with pd.to_numeric" if _PLAIN_NUMBER.fullmatch(str(example)) else ""
    return (
        misread_numbers(name, counts) or f"{name!r} holds text, such as {quoted(example)}{remedy}."
    )


def describe_labels(name: str, labels: Iterable[Label]) -> str:
    """Return ``describe_text`` for the first of some labels, of which there may be millions."""
    return describe_text(name, Counter(itertools.islice(labels, 2_000)))


def misread_text(name: str, counts: Counter[Label]) -> str | None:
    """Why these labels may not be the levels of a factor, with the remedy; or None."""
    if not any(isinstance(label, str) for label in counts):
        return None
    levels = list(map(str, +counts))  # without those of dropped rows
    if len(levels) > _MOST_SCALE_POINTS and all(map(_DATE.match, levels)):
        return describe_text(name, counts)
    return misread_numbers(name, counts) or mistyped_labels(name, levels)


def mistyped_labels(name: str, labels: Iterable[str]) -> str | None:
    """Return a message if a label looks like a missing value or respells another; or None."""
    labels = list(labels)
    spellings: dict[str, str] = {}
    marks = MISSING_MARKS - {"-", "--"} if "+" in labels else MISSING_MARKS
    for label in labels:
        text = " ".join(unicodedata.normalize("NFC", label).translate(_INVISIBLE).split())
        if not text or text in marks:
            return f"{name!r} has the level {label!r}. If it means missing, replace it by NaN."
        # The genotypes AA, Aa and aa differ on purpose.
        is_genotype = len(text) == 2 and text[0].casefold() == text[1].casefold()
        twin = spellings.setdefault(text if is_genotype else text.casefold(), label)
        if twin != label:
            return (
                f"{name!r} has the separate levels {twin!r} and {label!r}. If they mean the same, "
                "spell them alike, for instance with .str.strip().str.lower()."
            )
    return None


# Contrasts as plain data. patsy's own refuse to be copied or pickled.


@dataclass(frozen=True, eq=False)
class Contrast:
    """The class and attributes of a contrast, standing in for it."""

    kind: type
    attributes: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(rebuild_contrast(self), name)


def rebuild_contrast(value: Any) -> Any:
    """The contrast that a value stands for, or else the value."""
    if not isinstance(value, Contrast):
        return value
    contrast: Any = object.__new__(value.kind)
    vars(contrast).update(value.attributes)
    return contrast


def with_plain_contrasts(value: Any, depth: int = 4) -> Any:
    """The value with stand-ins for its contrasts. ``depth`` ends a list that holds itself."""
    if depth and type(value) is dict:
        return {key: with_plain_contrasts(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)(with_plain_contrasts(item, depth - 1) for item in value)
    coded = isinstance(value, patsy.ContrastMatrix) or hasattr(type(value), "code_with_intercept")
    if depth and coded and hasattr(value, "__dict__"):
        return Contrast(type(value), with_plain_contrasts(vars(value), depth))
    return value
