"""The steps from a fit to a file, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from esl_linear._inference.fit import PointFit
from esl_linear._inference.tuning import Tuning
from esl_linear._saving import archive, consistency, records, version_1
from esl_linear._saving.fields import Reading, require
from esl_linear._saving.schema import FIT, FORMAT, VERSION
from esl_linear.errors import EslLinearError


def write(path: Any, fit: PointFit, tuning: Tuning | None) -> None:
    """Save a fit without its rows."""
    arrays: archive.Arrays = {}
    content = FIT.encode(records.document_of(fit, tuning), arrays)
    archive.write(path, {"format": FORMAT, "version": VERSION, "content": content}, arrays)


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
        # The shapes come first, from the arrays' headers, so that a wrong one is never inflated.
        outline = Reading(source, headers_only=True)
        FIT.decode(content, outline)
        consistency.check_sizes(outline.sizes)
        document = FIT.decode(content, Reading(source))
        with np.errstate(all="ignore"):  # damaged figures may overflow
            consistency.check(document)
        return records.records_of(document, namespace)
