"""Create a virtual environment for each peer on the command line, or for the default ones."""

import shutil
import subprocess
import sys

from . import (
    ENVIRONMENTS_DIRECTORY,
    INTERPRETERS,
    OPTIONAL_PEERS,
    REQUIREMENTS,
    get_peer_interpreter,
)

for name in sys.argv[1:] or [name for name in REQUIREMENTS if name not in OPTIONAL_PEERS]:
    interpreter, requirements = INTERPRETERS[name], REQUIREMENTS[name]
    if not shutil.which(interpreter):
        raise SystemExit(f"The peer {name} needs {interpreter}, which is not on the PATH.")
    subprocess.run([interpreter, "-m", "venv", ENVIRONMENTS_DIRECTORY / name], check=True)
    install_command = [
        get_peer_interpreter(name),
        "-m",
        "pip",
        "install",
        "--quiet",
        "--only-binary",
        ":all:",
    ]
    subprocess.run([*install_command, *requirements], check=True)
