"""The errors that are reported without a traceback, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from string.templatelib import Template, convert


class InputError(ValueError):
    """Bad input or usage (exit status 2). The message names the file, the cause and the remedy.

    A message that quotes a sample's ID or value is a template that marks it, as in t"{cell!r:private}".
    """

    def __init__(self, message: str | Template) -> None:
        super().__init__(_render_message(message, redact=False))
        # The message without its private parts, for files that leave the secure environment.
        self.redacted_message = _render_message(message, redact=True)


def _render_message(message: str | Template, redact: bool) -> str:
    """Return the text of `message`. If `redact` is true, replace its private parts by a placeholder."""
    if not isinstance(message, Template):
        return message
    parts = []
    for part in message:
        if isinstance(part, str):
            parts.append(part)
        elif part.format_spec == "private":
            parts.append("[see the log]" if redact else str(convert(part.value, part.conversion)))
        else:
            parts.append(format(convert(part.value, part.conversion), part.format_spec))
    return "".join(parts)


class RunError(RuntimeError):
    """A run that failed for a known cause other than its input, such as a full disk (exit status 1)."""


class SparkStartError(RunError):
    """Spark did not start, so the run has done only what is quick in the driver."""


def suggest_names(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that lists the `valid_names` closest to `name`, or the first 12 if none is close."""
    names = list(valid_names)
    close_matches = get_close_matches(name, names, n=3, cutoff=0.5)
    if close_matches:
        return f"Did you mean {', '.join(close_matches)}?"
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."


def join_with_and(names: Iterable[str]) -> str:
    """Join one or more `names` as in "a, b and c"."""
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name
