"""Size-limited file access, text decoding, and warnings about input files."""

import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType

from polyfilter.errors import InputError, make_missing_extra_error

type FilePath = str | PathLike[str]

IMPORTED_SUFFIXES = (".mdl", ".xmile", ".stmx", ".itmx")
"""The suffixes of Vensim and XMILE files."""

# The filters of the `warnings` module are process-wide, so changing them is not thread-safe.
_collected_warnings: ContextVar[list[str] | None] = ContextVar("input_warnings", default=None)


class InputWarning(UserWarning):
    """A model or network file was read under an assumption that its author should check."""


@contextmanager
def collect_input_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the messages of `emit_input_warning` in the current context."""
    messages: list[str] = []
    with _collected_warnings.set(messages):
        yield messages


def emit_input_warning(message: str) -> None:
    """Append `message` to the innermost collector, or issue an `InputWarning` if there is none."""
    if (messages := _collected_warnings.get()) is None:
        warnings.warn(message, InputWarning, stacklevel=2)
    else:
        messages.append(message)


def read_bytes(path: Path, max_megabytes: int) -> bytes:
    """Return the content of a file or pipe, or raise `InputError` if it exceeds `max_megabytes`."""
    max_bytes = max_megabytes * 1_000_000
    try:
        status = path.stat()
        size = status.st_size
        if size <= max_bytes:
            with path.open("rb") as file:
                content = file.read(size if stat.S_ISREG(status.st_mode) else max_bytes + 1)
            if len(content) <= max_bytes:
                return content
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a valid file name. Check the path.") from None
    raise InputError(
        f"{path}: the file exceeds the limit of {max_megabytes} MB for its format. "
        "Check that it is the right file, or reduce its size."
    )


def decode_text(
    content: bytes, path: Path, encoding: str | None = None, fix: str = "Save the file as UTF-8."
) -> str:
    """Return `content` as text, without a byte-order mark and with its line endings unchanged.

    `encoding` defaults to UTF-8. `fix` ends the message of the `InputError` for invalid bytes.
    """
    encoding = encoding or "UTF-8"
    try:
        text = content.decode(encoding)
    except LookupError:
        raise InputError(
            f"{path}: '{encoding}' is not a valid text encoding. Try 'cp1252'."
        ) from None
    except UnicodeError as error:
        line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}, line {line_number}: this is not {encoding} text. {fix}"
        ) from None
    if "\0" in text:
        raise InputError(f"{path}: this is not {encoding} text. {fix}")
    return text.removeprefix("\ufeff")


def normalise_newlines(text: str) -> str:
    """Return `text` with CR and CRLF line endings replaced by LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path, max_megabytes: int) -> str:
    """Return the content of a UTF-8 file, with LF line endings."""
    return normalise_newlines(decode_text(read_bytes(path, max_megabytes), path))


def write_text(path: Path, text: str) -> None:
    """Write `text` as UTF-8, creating the parent directories of `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Choose another path."
        ) from None


def import_extra(module_name: str, extra: str, path: Path) -> ModuleType:
    """Import and return `module_name`, or raise an error that names the `extra` to install."""
    try:
        return import_module(module_name)
    except ImportError:
        raise make_missing_extra_error(f"{path}: reading this", extra) from None
