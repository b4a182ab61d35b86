"""The bundled examples. Each is a directory whose model file starts with a one-line description."""

from os import PathLike
from pathlib import Path
from typing import overload

from polyfilter.errors import InputError, format_suggestion

_EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@overload
def example() -> dict[str, str]: ...
@overload
def example(name: str, folder: str | PathLike[str] | None = None) -> Path: ...
def example(
    name: str | None = None, folder: str | PathLike[str] | None = None
) -> dict[str, str] | Path:
    """Copy the example `name` into the directory `folder` (by default, `name`), and return that.

    Without `name`, return the description of every example by name. An existing file that differs
    from the example's is never overwritten.
    """
    descriptions = {
        path.parent.name: path.read_text("utf-8").partition("\n")[0].strip('#" ')
        for path in sorted(_EXAMPLES_DIRECTORY.glob("*/model.*"))
    }
    if name is None:
        return descriptions
    if name not in descriptions:
        raise InputError(f"There is no example '{name}'. {format_suggestion(name, descriptions)}")
    destination, fix = Path(name if folder is None else folder), "Choose another directory."
    source = _EXAMPLES_DIRECTORY / name
    contents = {
        destination / path.relative_to(source): path.read_bytes()
        for path in source.rglob("*")
        if path.is_file() and path.parent.name != "__pycache__"
    }
    try:
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise InputError(f"{path} exists and is not the example's. {fix}")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. {fix}") from None
    return destination
