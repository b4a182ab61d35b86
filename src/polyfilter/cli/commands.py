"""The command group: one command per verb, with its error handling and exit statuses."""

from collections.abc import Callable
from functools import partial
from inspect import getdoc, signature
from json import dumps
from pathlib import Path
from typing import Any

import click

import polyfilter
from polyfilter.api import backtest_verbs, comparison_verb, network_verbs, verbs
from polyfilter.cli.diagram import run_diagram_command
from polyfilter.cli.options import (
    JSON_OPTION,
    PATH_TYPE,
    PYTHON_ONLY_PARAMETERS,
    build_click_parameter,
)
from polyfilter.cli.terminal import (
    capture_diagnostics,
    escape_control_characters,
    print_diagnostic,
    print_lines,
)
from polyfilter.cli.verb_runner import run_verb
from polyfilter.errors import InputError

_INVALID_INPUT_STATUS, _INTERRUPTED_STATUS = 2, 130


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in order of registration, rather than alphabetically."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. Invalid input or an interrupt gives a message and an exit status."""
        try:
            with capture_diagnostics():
                return super().invoke(ctx)
        except InputError as error:
            print_diagnostic(f"Error: {error}")
            ctx.exit(_INVALID_INPUT_STATUS)
        except KeyboardInterrupt:
            print_diagnostic("Interrupted.")
            ctx.exit(_INTERRUPTED_STATUS)
        except click.UsageError as error:
            # Click prints these itself, and quotes arguments such as file names.
            raise click.UsageError(
                escape_control_characters(error.format_message()), error.ctx
            ) from None


@click.group(
    "polyfilter", cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(polyfilter.__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Estimate hidden states and unknown parameters from noisy time series."""


@app.command("example")
@click.argument("name", required=False, help="The example to copy. Omit it to list the examples.")
@click.argument(
    "folder",
    type=PATH_TYPE,
    required=False,
    metavar="[DIR]",
    help="The destination directory. Default: NAME.",
)
@click.option("--json", is_flag=True, help="Print the list, or the directory, as one JSON object.")
def run_example_command(name: str | None, folder: Path | None, json: bool) -> None:
    """List the bundled examples, or copy one to a directory."""
    if name is None:
        output = polyfilter.example()
        lines = [f"{example:16}{description}" for example, description in output.items()]
    else:
        output = {"folder": str(polyfilter.example(name, folder))}
        lines = [f"Copied {name} to {output['folder']}"]
    print_lines([dumps(output)] if json else lines)


def _build_verb_command(verb: Callable[..., Any]) -> click.Command:
    """Return a Click command that calls the API function `verb`, with its parameters and help."""
    parameters = [
        build_click_parameter(verb.__name__, parameter)
        for parameter in signature(verb).parameters.values()
        if parameter.name not in PYTHON_ONLY_PARAMETERS
    ]
    return click.Command(
        verb.__name__,
        callback=partial(run_verb, verb),
        params=[*parameters, JSON_OPTION],
        help=(getdoc(verb) or "").partition("\n")[0],
    )


for _verb in (
    verbs.check,
    verbs.simulate,
    verbs.filter,
    verbs.fit,
    verbs.sample,
    verbs.forecast,
    verbs.scenarios,
    backtest_verbs.backtest,
    backtest_verbs.ensemble,
    comparison_verb.compare,
    network_verbs.attractors,
    network_verbs.screen,
    network_verbs.design,
):
    app.add_command(_build_verb_command(_verb))
app.add_command(run_diagram_command)
