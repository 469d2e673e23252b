"""The one error and the one warning that the library raises."""

__all__ = ["EslLinearError", "EslLinearWarning"]


class EslLinearError(ValueError):
    """A problem with the data, the formula or an option. The message gives the remedy."""


class EslLinearWarning(UserWarning):
    """A result was computed, but something about it needs the reader's attention."""
