"""Runs a group of commands, and turns a user's mistakes into messages."""

import sys

import click

from ..errors import InputError

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130  # Shells report 128 plus the number of the signal, and SIGINT is 2.


class Command(click.Command):
    """A click command that refuses a single-valued option if it is given more than once.

    By itself, click would keep the last value and silently drop the others.
    """

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """Parse `arguments` into `context` and return those left over. Raise `UsageError` for a repeated option."""
        _, _, occurrences = self.make_parser(context).parse_args(list(arguments))
        for option in occurrences:
            takes_one_value = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if takes_one_value and occurrences.count(option) > 1:
                raise click.UsageError(f"{option.opts[0]} takes one value, but is given more than once", context)
        return super().parse_args(context, arguments)


def run_group(group: click.Group, arguments: list[str] | None) -> None:
    """Run the command that `arguments` name, or by default `sys.argv`.

    A usage, input, operating-system or memory error prints a message without a traceback and exits with status 2.
    Ctrl-C exits with status 130.
    """
    try:
        group(arguments, prog_name="tlbandit", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(_EXIT_ERROR)
    except (InputError, OSError, MemoryError) as error:
        click.echo(f"Error: {str(error) or 'out of memory'}", err=True)
        sys.exit(_EXIT_ERROR)
    except click.Abort:
        click.echo("Interrupted. A run goes on from its finished cells if you repeat the command.", err=True)
        sys.exit(_EXIT_INTERRUPTED)
