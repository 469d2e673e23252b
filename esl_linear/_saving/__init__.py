"""The file format of saved fits."""

from esl_linear._saving.files import read, write

__all__ = ["read", "write"]
