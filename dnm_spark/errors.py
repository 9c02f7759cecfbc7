"""The one exception, and the one warning, that users are meant to read."""

import re

_PASSWORD = r"(?<=://)[^/\s:@]*:(?!\d+/)[^\s@]*(?=@)"
_PARAMETER = r"(?<=[?&;])[\w-]*(?:sig|token|secret|password|credential|key)[\w-]*=[^\s&;'\"]*"
SECRET = re.compile(f"{_PASSWORD}|{_PARAMETER}", re.IGNORECASE)

FILE_TOO_LARGE = (
    "A file grew past the size limit (`ulimit -f`, or the disk's own); earlier results are intact."
)


class DnmError(ValueError):
    """Bad input or a missing prerequisite; the message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(" ".join(message.splitlines())))


class DnmWarning(UserWarning):
    """A doubt about the input that only the user can settle, such as a query cut short."""


def without_secrets(text: str) -> str:
    """Replace the passwords, tokens and signatures of any URI in `text` with stars."""
    return SECRET.sub("***", text)
