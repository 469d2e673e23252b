"""The levels of a categorical variable, and checks that it is really one."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd
from pandas.api import types

from esl_linear._checks import listing, quoted

MAX_LEVELS = 5_000

_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_DRESSED_NUMBER = re.compile(r"\s*[-+−(<>]?[$€£¥]?\s*-?\d[\d.,'\s]*([eE][-+]?\d+)?[-%$€£)]?\s*")
# Matched exactly, since "Nan", "None" and "NA" are also a name, a category and a country.
_MISSING_MARKS = {"?", "-", "--", "—", ".", "nan", "NaN", "<NA>", "NaT", "NULL", "#N/A"}
_MISSING_MARKS |= {"n.a.", "N.A.", "n/a", "N/A"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """Labels in their natural order. Mixed types are grouped by type."""
    labels = list(labels)
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, str(label)))


def level_key(label: Any) -> str | int | float:
    """A label as plain data. Dates, intervals and the like are known by their ``repr``."""
    return label if isinstance(label, str | int | float) else repr(label)


def misread_numbers(name: str, counts: Counter[Any]) -> str | None:
    """If most labels look like numbers: what keeps them from being read as such, and the remedy."""
    texts = {str(label): count for label, count in counts.items()}
    plain = {text for text in texts if _PLAIN_NUMBER.fullmatch(text)}
    dressed = [t for t in texts if t not in plain and _DRESSED_NUMBER.fullmatch(t)]
    numeric = [*plain, *dressed]
    most_rows = 2 * sum(texts[text] for text in numeric) >= counts.total()
    if not most_rows and len(numeric) <= 0.8 * len(texts):
        return None
    if dressed and _DATE.match(dressed[0]):
        return None
    if dressed:
        remedy = "remove the symbols and convert it with pd.to_numeric"
        if "," in dressed[0]:
            remedy = "read the file with decimal=',' or thousands=',', whichever it uses"
        return f"{name!r} holds numbers written as text, such as {dressed[0]!r}: {remedy}."
    if others := [text for text in texts if text not in plain]:
        return (
            f"{name!r} holds numbers, but also {listing(others, 3)}: read the file with "
            f"na_values={others[:3]}, or convert it with pd.to_numeric(..., errors='coerce')."
        )
    if len(plain) > 20 or not all(isinstance(label, str) for label in counts):
        return f"{name!r} holds numbers as text: convert it with pd.to_numeric."
    return None


def text_hint(name: str, column: pd.Series) -> str:
    """A sentence about a column that holds text, for an error that needed numbers."""
    if not types.is_string_dtype(column.dtype):
        return ""
    labels = column.dropna().iloc[:100_000].tolist()
    counts = Counter(label for label in labels if isinstance(label, str | int | float))
    if not any(isinstance(label, str) for label in counts):
        return ""
    return " " + describe_text(name, counts)


def describe_text(name: str, counts: Counter[Any]) -> str:
    """What a text column seems to hold, and how to convert it."""
    example = next(iter(counts))
    if not isinstance(example, str | int | float):
        return f"{name!r} holds labels such as {quoted(example)}."
    if _DATE.match(str(example)):
        return f"{name!r} holds dates as text, such as {example!r}: convert it with pd.to_datetime."
    remedy = ": convert it with pd.to_numeric" if _PLAIN_NUMBER.fullmatch(str(example)) else ""
    return (
        misread_numbers(name, counts) or f"{name!r} holds text, such as {quoted(example)}{remedy}."
    )


def describe_labels(name: str, labels: Iterable[Any]) -> str:
    """``describe_text`` from the first distinct labels, of which there may be millions."""
    return describe_text(name, Counter(itertools.islice(labels, 2_000)))


def text_warning(name: str, counts: Counter[Any]) -> str | None:
    """A reason to think that these labels are not the levels that the user means."""
    if not any(isinstance(label, str) for label in counts):
        return None
    problem, counts = misread_numbers(name, counts), +counts  # only levels from here on
    if len(counts) > 20 and all(_DATE.match(str(label)) for label in counts):
        problem = describe_text(name, counts)
    if problem:
        return f"{problem} It was fitted as a factor with {len(counts):,} levels."
    seen: dict[str, Any] = {}
    for label in counts:
        text = unicodedata.normalize("NFC", str(label).strip())
        if not text or (text in _MISSING_MARKS and "+" not in counts):
            return f"{name!r} has the level {label!r}. If it means missing, replace it by NaN."
        # Short codes such as Aa and aa are often distinct on purpose.
        twin = seen.setdefault(text.casefold() if len(text) > 2 else text, label)
        if twin is not label:
            return (
                f"{name!r} has the separate levels {twin!r} and {label!r}. If they are one, "
                "clean the column with .str.strip() or .str.lower()."
            )
    return None
