"""The steps from a fit to a file, and back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._estimation.tuning import Tuning
from esl_linear._saving import archive, consistency, records, version_1, version_2
from esl_linear._saving.fields import Reading, require
from esl_linear._saving.schema import FIT, FORMAT, VERSION
from esl_linear._saving.withheld import with_figures_withheld
from esl_linear.errors import EslLinearError


def write(path: Any, fit: PointFit, tuning: Tuning | None, with_levels: bool) -> None:
    """Save a fit without its rows, and ``with_levels`` of its absorbed factors or not."""
    arrays: archive.Arrays = {}
    content = FIT.encode(records.document_of(fit, tuning, with_levels), arrays)
    namespace = fit.sample.design.recipe.scope.names
    index = {"format": FORMAT, "version": VERSION, "content": content}
    archive.write(path, index, arrays, partial(_refuse_unreadable, namespace))


def _refuse_unreadable(namespace: Mapping[str, Any], path: Any) -> None:
    try:
        read(path, namespace)
    except EslLinearError as error:
        cause = error.__cause__ or error
        raise EslLinearError(
            f"This fit cannot be saved, as the file would not open again ({cause}). "
            "Give its levels plain types, such as text, and fit again; or use pickle."
        ) from error


def read(path: Any, namespace: Mapping[str, Any]) -> tuple[PointFit, Tuning | None]:
    """The records in a file of any version, once they are checked."""
    with archive.opened(path) as source:
        index = source.index()
        version, content = index["version"], index["content"]
        require(index["format"] == FORMAT and type(version) is int and version >= 1, "the format")
        if version > VERSION:
            raise EslLinearError(
                f"{path} has format version {version}, which is newer than this release reads "
                f"({VERSION}). Upgrade esl_linear."
            )
        if version == 1:
            content = version_1.converted(content, source.scalar)
        if version <= 2:
            content = version_2.converted(content, lambda name: source.outline(name).shape)
        # The shapes come first, from the arrays' headers, so that a wrong one is never inflated.
        outline = Reading(source, headers_only=True)
        FIT.decode(content, outline)
        consistency.check_sizes(outline.sizes)
        document = FIT.decode(content, Reading(source))
        with np.errstate(all="ignore"):  # damaged figures may overflow
            consistency.check(document)
        fit, tuning = records.records_of(document, namespace)
        if version <= 2 and isinstance(fit, Fit):
            fit = with_figures_withheld(fit, document["inference"]["covariance"])
        return fit, tuning
