"""Why one example is left out."""

from gandata._format.manifest import Cause


class BadImage(Exception):
    """This one example can't be used. The message is the reason.

    `advice` is a flag that would keep it, in which `{name}` stands for the field.
    """

    cause = Cause.BAD

    def __init__(self, reason: str, advice: str = "", field: str = "") -> None:
        super().__init__(reason)
        self.advice, self.field = advice, field

    def about(self, name: str) -> "BadImage":
        """A reason names its field, unless that is the example's own image."""
        if name == "image":
            return self
        return type(self)(f"{name}: {self}", self.advice.replace("{name}", name), name)


class TooSmall(BadImage):
    cause = Cause.UNWANTED
