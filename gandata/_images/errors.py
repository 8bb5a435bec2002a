"""Why one example is left out."""

from gandata._base.wording import Advice, Message
from gandata._format.manifest import Cause


class BadImage(Exception):
    """This one example can't be used."""

    cause = Cause.BAD

    def __init__(
        self, reason: str | Message, advice: Advice | None = None, field: str = ""
    ) -> None:
        super().__init__(reason)
        self.reason, self.advice, self.field = reason, advice, field

    def about(self, name: str) -> "BadImage":
        """A reason names its field, unless that is the example's own image."""
        if name == "image":
            return self
        advice = self.advice and self.advice._replace(field=name)
        return type(self)(f"{name}: " + self.reason, advice, name)


class TooSmall(BadImage):
    cause = Cause.UNWANTED
