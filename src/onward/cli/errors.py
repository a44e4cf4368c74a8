"""The one place where an error becomes a line on stderr and an exit status."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from onward.model.errors import OnwardError
from onward.model.failure import printable

INTERRUPTED = 130
_LONGEST_MESSAGE = 2000
_PASSWORDS = (
    r"(://[^\s:/@]*:)(?:\S*(?=@)|(?!\d+\b)(?:.*(?=@)|\S+))",  # also with a space in it, or cut short
    r"(\w:)(?!/)\S+(?=@)",  # the scheme was left off
    r"(?i)(\bpassword\s*=\s*)(?:'[^']*'|[^\s&]+)",
)


def complain(message: object) -> None:
    """Prints one line. A URL typed in the wrong place may be quoted in it, so passwords are taken out."""
    line = printable(" ".join(part.strip() for part in str(message)[:_LONGEST_MESSAGE].splitlines()))
    for pattern in _PASSWORDS:
        line = re.sub(pattern, r"\1***", line)
    click.echo(f"Error: {line}", err=True)


@contextmanager
def reported() -> Iterator[None]:
    """The API refuses bad input with `ValueError` and `TypeError`, so commands can let those through."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        raise SystemExit(error.exit_code) from None
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "onward"
        complain(f"{error.format_message()} (see `{command} --help`)")
        raise SystemExit(error.exit_code) from None
    except click.ClickException as error:
        complain(error.format_message())
        raise SystemExit(error.exit_code) from None
    except (OnwardError, ValueError, TypeError, OSError) as error:
        if type(error) is TypeError and not _was_meant(error):
            raise
        complain(error)
        raise SystemExit(1) from None
    except (click.Abort, KeyboardInterrupt):
        raise SystemExit(INTERRUPTED) from None


def _was_meant(error: Exception) -> bool:
    """A `TypeError` that no `raise` made is a fault in the code, which takes a traceback to find."""
    import traceback

    return (traceback.extract_tb(error.__traceback__)[-1].line or "raise").startswith("raise")
