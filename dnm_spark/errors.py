"""The one exception that users are meant to read."""


class DnmError(ValueError):
    """Bad input or a missing prerequisite; the message is one line that names the cause."""
