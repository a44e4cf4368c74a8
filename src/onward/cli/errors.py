"""The one place where an error becomes a line on stderr and an exit status."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from onward.model.errors import OnwardError
from onward.model.failure import printable

EXIT_INTERRUPTED = 130
_MAX_MESSAGE_LENGTH = 2000
_PASSWORD_PATTERNS = (
    r"(://[^\s:/@]*:)(?:\S*(?=@)|(?!\d+\b)(?:.*(?=@)|\S+))",  # also with a space in it, or cut short
    r"(\w:)(?!/)\S+(?=@)",  # the scheme was left off
    r"(?i)(\bpassword\s*=\s*)(?:'[^']*'|[^\s&]+)",
)


def print_error(message: object) -> None:
    """Prints an error as one line on stderr.

    The message may quote a URL that was typed in the wrong place, so passwords are redacted.
    """
    line = printable(" ".join(part.strip() for part in str(message)[:_MAX_MESSAGE_LENGTH].splitlines()))
    for pattern in _PASSWORD_PATTERNS:
        line = re.sub(pattern, r"\1***", line)
    click.echo(f"Error: {line}", err=True)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turns an expected error in the block into a line on stderr and an exit status.

    The API refuses bad input with `ValueError` and `TypeError`, so those count as expected, and commands need
    not catch them.
    """
    try:
        yield
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        raise SystemExit(error.exit_code) from None
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "onward"
        print_error(f"{error.format_message()} (see `{command} --help`)")
        raise SystemExit(error.exit_code) from None
    except click.ClickException as error:
        print_error(error.format_message())
        raise SystemExit(error.exit_code) from None
    except (OnwardError, ValueError, TypeError, OSError) as error:
        if type(error) is TypeError and not _was_raised_on_purpose(error):
            raise
        print_error(error)
        raise SystemExit(1) from None
    except (click.Abort, KeyboardInterrupt):
        raise SystemExit(EXIT_INTERRUPTED) from None


def _was_raised_on_purpose(error: Exception) -> bool:
    """Returns whether a `raise` statement made the error.

    Any other `TypeError` is a bug, which takes a traceback to find.
    """
    import traceback

    return (traceback.extract_tb(error.__traceback__)[-1].line or "raise").startswith("raise")
