"""Learn a design and its factor from chunks, in as few passes as the formula allows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from esl_linear._checks import listing
from esl_linear._data.chunked_rows import Passes
from esl_linear._data.frame import Frame
from esl_linear._data.reduction import factor_of, merged
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._data.weights import read_weights
from esl_linear._design.compute import Recipe
from esl_linear._design.design import make_design
from esl_linear._design.reading import Reading, taught
from esl_linear._design.survey import Survey, Tally
from esl_linear._linalg.factor import Factor
from esl_linear.errors import EslLinearError

# Wider designs wait for the count of rows, which says whether their factor is within the limit.
_MOST_EARLY_TERMS = 5_000


class Learned(NamedTuple):
    """What a pass found. It has the factor if nothing had to be learned first."""

    survey: Survey
    factor: Factor | None


@dataclass(frozen=True)
class Learner:
    """One pass's work on a chunk."""

    recipe: Recipe
    weights: str | None
    missing: str
    names: Collection[str]  # the first chunk's columns, if "." stands for them
    known: dict[str, Tally]  # from the pass before

    def learn(self, passes: Passes) -> tuple[Recipe, Learned, Passes]:
        """Make passes until every transform has what it needs."""
        found, passes = passes.run("Reading", partial(Learner._read, self), _merged)
        recipe = taught(self.recipe, found.survey)
        if not found.survey.learned:
            return recipe, found, passes
        return replace(self, recipe=recipe, known=found.survey.tallies).learn(passes)

    def _read(self, frame: Frame, start: int) -> tuple[Learned, int]:
        if self.names and (new := [name for name in frame.names if name not in self.names]):
            raise EslLinearError(
                f"Chunk {frame.chunk} has columns that the first lacks, {listing(new)}, so . is "
                "ambiguous. Name the terms, or give every chunk the same columns."
            )
        reading = Reading(self.recipe, frame, read_weights(self.weights, frame))
        if self.missing == "raise":
            reading.refuse_missing()
        survey, factor = reading.survey(chunked=True), None
        if survey.rows.used and self._ready(survey):
            tallies = {**survey.tallies, **self.known}
            design = make_design(self.recipe, replace(survey, tallies=tallies), 0)[0]
            factor = factor_of(design, Table.of(reading, design, frame))
        return Learned(survey, factor), survey.rows.used

    def _ready(self, survey: Survey) -> bool:
        """Whether the design's columns are settled, with no levels still to come."""
        formula = self.recipe.formula
        if survey.learned or len(formula.terms) > _MOST_EARLY_TERMS:
            return False
        response = survey.tallies[formula.response.name]
        return (response.counts is None or response.kind == "boolean") and all(
            name in self.known or survey.tallies[name].counts is None for name in formula.variables
        )


def _merged(parts: Sequence[Learned]) -> Learned:
    survey = total([part.survey for part in parts])  # first, as it refuses chunks that disagree
    complete = all(part.factor is not None for part in parts if part.survey.rows.used)
    return Learned(survey, merged([part.factor for part in parts]) if complete else None)
