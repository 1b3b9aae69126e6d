"""The user's names as text that is safe to show."""

from typing import Any


def printable(value: Any, width: int) -> str:
    """One line of at most `width` characters, in which control characters are spelled out.

    A long name loses its middle, since names often differ only at the end.
    """
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
    tail = (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - tail]}...{text[-tail:]}"
