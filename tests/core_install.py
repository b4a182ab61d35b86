"""Check an installed polyfilter that has no extras. `make core` runs this in an empty environment.

It needs only the standard library, so that nothing hides a missing dependency.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir
from importlib import metadata
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
CYCLE = "cell-cycle/model.toml cell-cycle/data.csv"
FLU = "flu/model.toml flu/data.csv"


def run_program(program, *arguments, exit_code=0):
    command = [Path(sys.executable).with_name(program), *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == exit_code, (arguments, process.stderr)
    return process.stderr if exit_code else process.stdout


def run_polyfilter(line, exit_code=0):
    return run_program("polyfilter", *line.split(), exit_code=exit_code)


def check_installed_files():
    def list_source_paths(paths):
        return {path.as_posix() for path in paths if "__pycache__" not in path.parts}

    installed = (path for path in metadata.files("polyfilter") if path.parts[0] != "..")
    shipped = list_source_paths(
        path for path in installed if not path.parts[0].endswith(".dist-info")
    )
    expected = list_source_paths(
        path.relative_to(SOURCE) for path in SOURCE.rglob("*") if path.is_file()
    )
    assert shipped == expected, shipped ^ expected


def check_both_families():
    for name in ("cell-cycle", "flu"):
        run_polyfilter(f"example {name}")
    fitted = json.loads(run_polyfilter(f"fit {CYCLE} --seed 1 --json --out fitted"))
    assert fitted["edges"]["CycD -> Rb"] == -1
    run_polyfilter(f"sample {FLU} --iterations 20 --particles 100 --seed 1 --out sampled")
    for output_directory in ("fitted", "sampled"):
        assert "<svg" in Path(output_directory, "report.html").read_text("utf-8")


def check_missing_extra_messages():
    zipfile.ZipFile("data.xlsx", "w").close()
    Path("model.sbml").write_text("<sbml/>")
    Path("model.mdl").write_text("{UTF-8}\n")
    to_arviz = "import polyfilter; polyfilter.load_result('sampled').to_arviz()"
    error_messages = {
        "arviz": run_program("python", "-c", to_arviz, exit_code=1),
        "cuda": run_polyfilter(f"filter {FLU} --device cuda", exit_code=2),
        "dask": run_polyfilter(f"filter {CYCLE} --scheduler=", exit_code=2),
        "excel": run_polyfilter("check cell-cycle/model.toml data.xlsx", exit_code=2),
        "pysd": run_polyfilter("check model.mdl", exit_code=2),
        "sbml": run_polyfilter("check model.sbml", exit_code=2),
    }
    assert {*error_messages, "dev"} == set(
        metadata.metadata("polyfilter").get_all("Provides-Extra")
    )
    for extra, message in error_messages.items():
        assert f'pip install ".[{extra}]"' in message, message


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        check_installed_files()
        check_both_families()
        check_missing_extra_messages()
    print(f"The core install works on Python {sys.version.split()[0]}.")
