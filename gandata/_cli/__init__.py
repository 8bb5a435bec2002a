"""The command line. A command imports its work when it runs, so that `--help` answers at once."""

import os
import sys
from typing import Any

import click

from gandata._base.console import printable_lines
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import use_flags
from gandata._cli import convert, tools


class _BadUsage(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Turns what users can mend into a message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        use_flags(True)
        try:
            return super().invoke(ctx)
        except DatasetError as error:
            raise click.ClickException(printable_lines(str(error))) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(printable_lines(_describe(error))) from None
        except UsageError as error:
            raise _BadUsage(printable_lines(str(error))) from None
        finally:
            use_flags(False)


def _describe(error: OSError) -> str:
    cause = f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else str(error)
    return "\n".join([cause, *getattr(error, "__notes__", ())])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="gandata")
def main() -> None:
    """Convert image datasets to sharded TFRecords, for loaders that keep graphs small.

    \b
    Example:
      gandata convert photos/ data/photos --size 256
      gandata inspect data/photos --preview photos.png
    """
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # names in any script, on any terminal


for _command in (convert.convert, tools.inspect, tools.verify, tools.export, tools.doctor):
    main.add_command(_command)
