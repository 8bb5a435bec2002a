"""Why one example is left out."""

from gandata._format.manifest import Cause


class BadImage(Exception):
    """This one example can't be used. The message is the reason."""

    cause = Cause.BAD


class TooSmall(BadImage):
    cause = Cause.UNWANTED
