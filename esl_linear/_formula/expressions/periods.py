"""How long a period is, and which period each value of ``time=`` falls in."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np
import pandas as pd

from esl_linear._checks import counted, quoted
from esl_linear._formula.expressions.identifiers import kind_of_labels
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# What times are counted in. A pandas Period is counted in its frequency, as in "period Q-DEC".
NUMBERS = "numbers"
TWELFTHS = "twelfths"  # decimal years, such as 1950.25
MONTHS = "months"
DAYS = "days"
INSTANTS = "instants"  # dates, in microseconds
DURATIONS = "durations"  # in microseconds
CATEGORIES = "categories"
WEEKDAYS = "weekdays"
_PERIOD = "period "

_HOLDS = {
    NUMBERS: "numbers",
    TWELFTHS: "numbers",
    MONTHS: "dates",
    DAYS: "dates",
    INSTANTS: "dates",
    WEEKDAYS: "dates",
    DURATIONS: "durations",
}
_DAY = 86_400_000_000
_MICROSECONDS = {
    "week": 7 * _DAY,
    "day": _DAY,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
_FREQUENCIES = {
    "Y": "year",
    "Q": "quarter",
    "M": "month",
    "W": "week",
    "B": "business day",
    "D": "day",
    "h": "hour",
    "min": "minute",
    "s": "second",
}
_FAR = 10**9  # stands for an unknown number of periods: no lag reaches across it
_ROUNDED_TWELFTH = 0.07  # 1949.08 is a month, though 12 times it is not quite whole
_NEARLY_ALL = 0.9
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = re.compile(f"(?<![a-z])({'|'.join(_MONTH_NAMES)})")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")

# Ways to pack a date into a number: the range of the year, then (base, least, most) for each field.
_MONTH_DAY = ((100, 1, 12), (100, 1, 31))
_PACKINGS = (
    ((1700, 2200), ((10, 1, 4),)),  # 20104
    ((1700, 2200), ((100, 0, 53),)),  # 201912 and 202152
    ((1700, 2200), ((1000, 1, 366),)),  # 2019365
    ((1700, 2200), _MONTH_DAY),
    ((1900, 2200), (*_MONTH_DAY, (100, 0, 24))),
    ((1900, 2200), (*_MONTH_DAY, (100, 0, 24), (100, 0, 59))),
    ((1900, 2200), (*_MONTH_DAY, (100, 0, 24), (100, 0, 59), (100, 0, 59))),
    ((23, 99), ((10, 1, 4),)),  # years of two digits, where they cannot be a year's first two
    ((23, 99), ((100, 1, 12),)),
    ((10, 99), _MONTH_DAY),
)


@dataclass(frozen=True)
class Spacing:
    """The length of a period, as learned from the fitted times and then applied to new ones."""

    scale: str  # what times are counted in
    step: int = 0  # a period, on that scale; 0 if the next time in the data is the next period
    gaps: Sequence[float] | None = None  # with step 0: the shortest and longest, on that scale
    categories: Sequence[str] | None = None  # of an ordered Categorical, as text

    @property
    def length(self) -> str:
        """A period in words, such as "1 week"."""
        if self.scale == CATEGORIES:
            return "one category, in the declared order"
        if self.step and self.scale in (NUMBERS, TWELFTHS):
            return f"a step of {self._in_words(self.step)}"
        if self.step:
            return self._in_words(self.step)
        words = "the step to the next time in the data"
        if self.gaps is None:
            return words
        shortest, longest = map(self._in_words, self.gaps)
        return shortest if shortest == longest else f"{words} (from {shortest} to {longest})"

    def _in_words(self, size: float) -> str:
        """A distance on this scale, in the largest unit that divides it."""
        if self.scale in (NUMBERS, TWELFTHS):
            size /= 12 if self.scale == TWELFTHS else 1
            return f"{size:,.0f}" if size.is_integer() else f"{size:.4g}"
        if self.scale.startswith(_PERIOD):
            frequency = self.scale.removeprefix(_PERIOD).lstrip("0123456789").partition("-")[0]
            return counted(int(size), _FREQUENCIES.get(frequency, frequency))
        units = {
            MONTHS: {"year": 12, "quarter": 3 if size == 3 else 12, "month": 1},
            DAYS: {"week": 7, "day": 1},
            WEEKDAYS: {"business day": 1},
        }.get(self.scale, _MICROSECONDS)
        name = next(name for name, each in units.items() if size % each == 0)
        return counted(int(size // units[name]), name)

    def measure(self, name: str, times: pd.Index, declared: pd.Index | None = None) -> Array:
        """Where some times lie on this scale. ``declared`` has a Categorical's own categories."""
        if self.scale == CATEGORIES:
            return self._among_categories(name, times, declared)
        if not len(times):
            return np.empty(0, np.int64)
        fitted = _HOLDS.get(self.scale, self.scale.replace(_PERIOD, "Periods of frequency "))
        if (given := _kind(times)) != fitted:
            raise EslLinearError(
                f"{name!r} holds {given}, but the model's times are {fitted}. Convert it to the "
                f"same type.{_suggest_conversion(name, given, fitted)}"
            )
        return _on_scale(times, self.scale)

    def positions(self, places: Array) -> Array:
        """A position for each of some sorted places on the scale. A period is ``step`` or 1."""
        if self.step:
            return places
        # New times that lie further apart than any fitted ones did have periods between them.
        slack = 1 if self.scale == WEEKDAYS else 1.5
        longest = np.inf if self.gaps is None else slack * self.gaps[1]
        return np.cumsum(np.where(np.diff(places, prepend=places[:1]) > longest, _FAR, 1))

    def places(self, name: str, times: pd.Index, declared: pd.Index | None = None) -> Array:
        """``measure`` of some sorted, distinct times, once they are known to fit this scale."""
        places = self.measure(name, times, declared)
        if self.scale == NUMBERS and self.step and packs_dates(times, self.step):
            raise EslLinearError(
                f"time={name!r} holds numbers such as {times[0]}, which seem to be dates, so each "
                "new year or month would count as a gap. Convert it with "
                "pd.to_datetime(column.astype(str), format=...), or make it an ordered "
                "Categorical, so that each value is one period."
            )
        if self.scale == DAYS and _has_months_as_days(times):
            raise EslLinearError(
                f"time={name!r} holds only 1 to 12 January of each year, so the day and the month "
                "seem to be swapped. Give pd.to_datetime the right format=, or dayfirst=True. If "
                "the dates are right, number the days and give that column as time=."
            )
        if self.step and len(twins := np.flatnonzero(np.diff(places) == 0)):
            first = times[twins[0]]
            second = times[twins[0] + 1]
            raise EslLinearError(
                f"One period of {name} is {self.length}, but {quoted(first)} and {quoted(second)} "
                "fall in the same period. Write the times as the fitted ones were written."
            )
        return places

    def _among_categories(self, name: str, times: pd.Index, declared: pd.Index | None) -> Array:
        """The place of each time among the fitted categories, which new ones may continue."""
        places = {label: place for place, label in enumerate(self.categories or ())}
        categories = [] if declared is None else as_text(declared)
        shared = [places[label] - j for j, label in enumerate(categories) if label in places]
        if len(set(shared)) <= 1:  # the two lists line up, or have nothing in common
            start = shared[0] if shared else _FAR
            places |= {label: start + j for j, label in enumerate(categories)}
        try:
            return np.array([places[label] for label in as_text(times)], np.int64)
        except KeyError as error:
            raise EslLinearError(
                f"{name!r} holds {error}, which is not among the model's ordered periods. Make "
                "the column an ordered Categorical of all the periods, old and new."
            ) from None


def _has_months_as_days(times: pd.Index) -> bool:
    """Return whether dates look like the first of each month, read with day and month swapped."""
    if not isinstance(times, pd.DatetimeIndex) or len(times) <= 12:
        return False
    return bool((times.month == 1).all()) and set(times.day) == set(range(1, 13))


def refuse_alphabetical(name: str, categories: pd.Index) -> None:
    """Raise if ordered categories are sorted as text, against the years, months or numbers in them.

    ``pd.Categorical(column, ordered=True)`` sorts them so, and nobody has then declared an order.
    """
    if categories.inferred_type != "string":
        return
    labels = list(categories)
    if labels != sorted(labels):
        return
    keys = _chronological_keys(labels)
    for (first, first_key), (second, second_key) in pairwise(zip(labels, keys)):
        if second_key < first_key:
            raise EslLinearError(
                f"The categories of time={name!r} are in alphabetical order, which puts "
                f"{quoted(first)} before {quoted(second)}. Convert the text with pd.to_datetime, "
                "or list the periods in order of time: pd.Categorical(column, periods, "
                "ordered=True). If the order is right, use the column's .cat.codes."
            )


def _chronological_keys(labels: Sequence[str]) -> list[tuple[float, ...]]:
    """Return what each label says of its place in time: its year and month, or else its numbers.

    Only what all the labels have counts, so labels that say nothing get equal keys.
    """
    years = [_YEAR.search(label) for label in labels]
    months = [_MONTH_NAME.search(label.lower()) for label in labels]
    fields: list[Sequence[float]] = []
    if all(years):
        fields.append([int(year[0]) for year in years if year])
    if all(months):
        fields.append([_MONTH_NAMES.index(month[0]) for month in months if month])
    elif len({_NUMBER.sub("0", label) for label in labels}) == 1:  # they differ only in numbers
        fields += zip(*([float(n) for n in _NUMBER.findall(label)] for label in labels))
    return list(zip(*fields)) or [()] * len(labels)


def as_text(categories: pd.Index) -> list[str]:
    """Categories in a form that can be compared and saved, whatever their type."""
    return [str(label) for label in categories]


def spacing_of_categories(categories: Sequence[str]) -> Spacing:
    """The spacing of an ordered Categorical: one category to a period."""
    return Spacing(CATEGORIES, 1, None, tuple(categories))


def united_categories(name: str, orders: Sequence[Sequence[str]]) -> list[str]:
    """The one order of periods that agrees with the categories of every chunk."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for order in orders:
        sorter.add(order[0])
        for earlier, later in pairwise(order):
            sorter.add(later, earlier)
    neighbours = {pair for order in orders for pair in pairwise(order)}
    try:
        united = list(sorter.static_order())
    except CycleError:
        united = []
    # A topological order is the only one just when each step of it is one of the given pairs.
    if not united or not neighbours.issuperset(pairwise(united)):
        raise EslLinearError(
            f"The chunks do not agree on the order of time={name!r}. Give every chunk the same "
            "pd.CategoricalDtype(periods, ordered=True)."
        )
    return united


def spacing_of(times: pd.Index) -> Spacing:
    """The spacing of some sorted, distinct times.

    Whole numbers, Periods and dates that keep to a calendar have periods of one length, so a period
    that no row has is a gap. Other times, such as trading days, just follow each other.
    """
    if isinstance(times, pd.PeriodIndex):
        return Spacing(_PERIOD + times.freqstr, int(getattr(times.freq, "n", 1)))
    if times.dtype.kind in "iu":
        return Spacing(NUMBERS, _common_step(times.to_numpy(np.int64)))
    if isinstance(times, pd.DatetimeIndex):
        return _spacing_of_dates(times)
    if times.dtype.kind == "m":
        return _regular(times, DURATIONS) or _irregular(times, DURATIONS)
    twelfths = 12 * times.to_numpy(float)
    if np.abs(twelfths - twelfths.round()).max() < _ROUNDED_TWELFTH:
        return _regular(times, TWELFTHS) or _irregular(times, NUMBERS)
    return _irregular(times, NUMBERS)


def _spacing_of_dates(dates: pd.DatetimeIndex) -> Spacing:
    """Months, days or a shorter step, whichever the dates keep to."""
    months = _on_scale(dates, MONTHS)
    days = _on_scale(dates, DAYS)
    monthly = bool(np.diff(months).all())
    if monthly and (dates.is_month_end.all() or dates.day.nunique() == 1):
        return Spacing(MONTHS, _common_step(months))
    daily = bool(np.diff(days).all())
    regular = _regular(dates, DAYS if daily else INSTANTS)
    if regular and not _has_closing_times(dates, regular):
        return regular
    # Such as the last trading day of each month.
    if monthly and np.ptp(dates.day) < 7 and (by_month := _regular(dates, MONTHS)):
        return by_month
    if daily and (dates.day_of_week < 5).all() and np.median(np.diff(days)) < 2:
        return _irregular(dates, WEEKDAYS)
    return _irregular(dates, DAYS if daily else INSTANTS)


def _has_closing_times(dates: pd.DatetimeIndex, spacing: Spacing) -> bool:
    """Whether some day of the week or time of day is always skipped, as by a market."""
    step = spacing.step * (_DAY if spacing.scale == DAYS else 1)
    days = _on_scale(dates, DAYS)
    span = int(np.ptp(days)) + 1
    passed = (dates[0].day_of_week + np.arange(min(span, 7))) % 7
    skipped = set(passed.tolist()) - set(dates.day_of_week.unique().tolist())
    if step <= _DAY and skipped and (span >= 14 or skipped == {5, 6}):
        return True
    instants = _on_scale(dates, INSTANTS)
    if step >= _DAY or np.ptp(instants) < _DAY or (np.diff(instants) == step).all():
        return False
    return len(np.unique(instants % _DAY)) < _DAY // step


def _regular(times: pd.Index, scale: str) -> Spacing | None:
    """The spacing on this scale if at least half of the times are one step apart; else None."""
    places = _on_scale(times, scale)
    step = _common_step(places)
    gaps = np.diff(places)
    weekly = scale == DAYS and step == 7
    if gaps.all() and (weekly or 2 * np.count_nonzero(gaps == step) >= len(gaps)):
        return Spacing(scale, step)
    return None


def _irregular(times: pd.Index, scale: str) -> Spacing:
    """The spacing in which each time in the data is the next period."""
    gaps = np.diff(_on_scale(times, scale))
    return Spacing(scale, 0, (float(gaps.min()), float(gaps.max())) if len(gaps) else None)


def _common_step(places: Array) -> int:
    """The greatest common divisor of the gaps between some whole numbers."""
    return int(np.gcd.reduce(np.diff(places), initial=0)) or 1


def spacing_within_units(spacing: Spacing, gaps: Array) -> Spacing:
    """The spacing of a monthly calendar, given the months between each unit's successive rows.

    Firms that end their years in different months still have periods of a year, even if a few
    change that month.
    """
    if not len(gaps):
        return spacing
    step = int(np.gcd.reduce(gaps))
    if step < 12 and np.mean(gaps % 12 == 0) >= _NEARLY_ALL:
        step = 12
    return Spacing(MONTHS, step)


def _on_scale(times: pd.Index, scale: str) -> Array:
    """Times as numbers. Days and months are those of the local calendar."""
    if isinstance(times, pd.PeriodIndex):
        return times.asi8
    if isinstance(times, pd.TimedeltaIndex):
        return times.as_unit("us").asi8
    if not isinstance(times, pd.DatetimeIndex):
        values = times.to_numpy(np.int64 if times.dtype.kind in "iu" else float)
        return np.round(12 * values).astype(np.int64) if scale == TWELFTHS else values
    if scale == INSTANTS:
        return times.as_unit("us").asi8
    local = times.tz_localize(None).to_numpy()
    if scale == WEEKDAYS:
        return np.busday_count(np.datetime64("1970-01-01"), local.astype("M8[D]"))
    return local.astype("M8[M]" if scale == MONTHS else "M8[D]").astype(np.int64)


def _suggest_conversion(name: str, given: str, fitted: str) -> str:
    """Return a sentence on turning one kind of times into another, or "" if none applies."""
    column = f"data[{name!r}]"
    _, fitted_periods, frequency = fitted.partition("Periods of frequency ")
    to_period = f".dt.to_period({frequency!r})" if fitted_periods else ""
    if given == "numbers" and (fitted_periods or fitted == "dates"):
        text = f"{column}.astype('Int64').astype('string')"  # keeps missing years missing
        return f" If those are years, use pd.to_datetime({text}, format='%Y'){to_period}."
    if given != "dates" and not given.startswith("Periods"):
        return ""
    if fitted == "numbers":
        return f" If the model's times are years, use {column}.dt.year."
    if fitted_periods or fitted == "dates":
        to_dates = "" if given == "dates" else ".dt.to_timestamp()"
        return f" Use {column}{to_dates}{to_period}."
    return ""


def _kind(times: pd.Index) -> str:
    """What some times are, in the words of an error message."""
    if isinstance(times, pd.PeriodIndex):
        return f"Periods of frequency {times.freqstr}"
    return "dates" if times.dtype.kind == "M" else kind_of_labels(times)


def packs_dates(times: pd.Index, step: int) -> bool:
    """Whether sorted whole numbers are dates, like 20104 and 20111, whose digits carry unevenly."""
    if times.dtype.kind not in "iu" or len(times) < 2:
        return False
    numbers = times.to_numpy(np.int64)
    for (first_year, last_year), fields in _PACKINGS:
        year = math.prod(base for base, _, _ in fields)
        if not first_year <= numbers[0] // year <= numbers[-1] // year <= last_year:
            continue
        valid = True
        carries = False
        place = 1
        for base, least, most in reversed(fields):
            digits = numbers // place % base
            valid &= least <= digits.min() and digits.max() <= most
            place *= base
            carries |= numbers[0] // place != numbers[-1] // place and step % place != 0
        if valid and carries:
            return True
    return False
