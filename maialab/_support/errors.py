"""The one family of errors that bad input raises."""


class InputError(ValueError):
    """A value, name or file that maialab cannot use. The message names the cause."""


class UnsupportedModelError(InputError):
    """A well-formed model description with a mechanism that maialab does not model."""


def quoted(value: object) -> str:
    """A user's value for a message: control characters escaped, and cut if it is long."""
    try:
        text = repr(value)
    except RecursionError:
        return "a value that is nested too deeply to show"
    return text if len(text) <= 80 else text[:77] + "..."
