"""The error for anything that the user can put right."""


class InputError(ValueError):
    """Reports bad settings or files. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    """Raise an `InputError` with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)
