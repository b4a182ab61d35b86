"""Execution of a page's code blocks, by the conventions in docs/architecture.md."""

import doctest
import io
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal
from pathlib import Path

import tomli_w
from click.testing import CliRunner

import polyfilter
from polyfilter.cli.commands import app
from polyfilter.cli.progress import COMPILATION_NOTICE

_BLOCK_OPTIONS = {"file", "extends", "output", "within", "status", "skip"}
_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def run_blocks(blocks):
    """Run `blocks` in order, in the current directory and one shared namespace."""
    namespace, output = {"__name__": "__main__"}, None
    for block in blocks:
        try:
            output = _run_block(block, namespace, output)
        except Exception as error:
            error.add_note(f"In the block at {block.page}:{block.line_number}")
            raise


def _run_block(block, namespace, output):
    """Run `block`, and return the output that a following `text output` block must match."""
    options = block.options
    assert options.keys() <= _BLOCK_OPTIONS, f"Valid block options are {sorted(_BLOCK_OPTIONS)}."
    if "skip" in options:
        return None
    if "output" in options:
        assert output is not None, "No example precedes this output block."
        relative_tolerance = float(options.get("within", 0))
        assert is_output_match(block.text, output, relative_tolerance), f"Actual output:\n{output}"
        return None
    if "file" in options:
        path = Path(options["file"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.text, encoding="utf-8")
    match block.language:
        case "toml":
            _check_model_block(block)
        case _ if "file" in options:
            pass
        case "python":
            return _run_python_block(block, namespace)
        case "test":
            _run_python_block(block, namespace)
            return output
        case "pycon":
            _run_doctest_block(block, namespace)
        case "sh":
            status = int(options.get("status", 0))
            return "".join(_run_command(line, status) for line in list_commands(block))
        case _:
            raise AssertionError("This block is not executable. Add file=, output or skip=.")
    return None


def _check_model_block(block):
    """Validate a TOML block as a model, merged into the file that `extends` names, if any."""
    if "file" in block.options:
        polyfilter.check(block.options["file"])
        return
    base, model = Path(block.options.get("extends", "")), tomllib.loads(block.text)
    if "extends" in block.options:
        tables = tomllib.loads(base.read_text(encoding="utf-8"))
        model = tables | {name: tables.get(name, {}) | model[name] for name in model}
    path = base.parent / f"line-{block.line_number}.toml"
    path.write_text(tomli_w.dumps(model), encoding="utf-8")
    polyfilter.check(path)
    path.unlink()


def _run_python_block(block, namespace):
    """Execute `block` in `namespace`, and return its standard output and error."""
    # The blank lines make a traceback give the page's line numbers.
    code = compile("\n" * block.line_number + block.text, block.page, "exec")
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        exec(code, namespace)
    return output.getvalue()


def _run_doctest_block(block, namespace):
    # Doctest finds a function's source by this name, so no two blocks may share one.
    name = f"{block.page}:{block.line_number}"
    test = doctest.DocTestParser().get_doctest(block.text, {}, name, block.page, block.line_number)
    test.globs, report = namespace, []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(
        test, out=report.append, clear_globs=False
    )
    assert attempted, "A pycon block needs a >>> line."
    assert not failed, "".join(report)


def list_commands(block):
    """Return the shell commands of `block`, with continuation lines joined and no comment lines."""
    lines = block.text.replace("\\\n", " ").splitlines()
    return [line for line in lines if shlex.split(line, comments=True)]


def _run_command(line, status):
    """Run the shell command `line`, assert that it exits with `status`, and return its output."""
    program, *arguments = shlex.split(line, comments=True)
    # Running in this process avoids repeating imports and kernel loads.
    if program == "polyfilter" and not {"|", ">", ">>", "&&"} & set(arguments):
        result = CliRunner().invoke(app, arguments, prog_name=program, catch_exceptions=False)
        exit_status, output = result.exit_code, result.output
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        exit_status, output = result.returncode, result.stdout
    assert exit_status == status, f"`{line}` exited with status {exit_status}:\n{output}"
    # Whether a command compiles depends on the tests before it.
    return output.replace(COMPILATION_NOTICE, "")


def is_output_match(expected, output, relative_tolerance=0.0):
    """Return whether `output` matches `expected`, ignoring whitespace. `...` matches any text.

    Numbers must agree to the digits of `expected`, plus the relative error `relative_tolerance`.
    """
    tokens = _tokenise_output(output)
    offsets = {0}
    for token in _tokenise_output(expected):
        if token == "...":
            offsets = set(range(min(offsets, default=len(tokens) + 1), len(tokens) + 1))
        else:
            offsets = {
                offset + 1
                for offset in offsets
                if offset < len(tokens)
                and _is_token_match(token, tokens[offset], relative_tolerance)
            }
    return len(tokens) in offsets


def _tokenise_output(text):
    return re.findall(rf"\.\.\.|{_NUMBER_PATTERN}|[^\W\d]\w*|\S", text)


def _is_token_match(expected, output, relative_tolerance):
    if not (re.fullmatch(_NUMBER_PATTERN, expected) and re.fullmatch(_NUMBER_PATTERN, output)):
        return expected == output
    rounding = 0.5 * 10.0 ** Decimal(expected).as_tuple().exponent
    tolerance = rounding + relative_tolerance * abs(float(expected))
    return abs(float(expected) - float(output)) <= tolerance
