"""Other packages, each in a separate environment, since they require different NumPy versions.

`python -m benchmarks.peers` creates the environments, in build/peers or in `POLYFILTER_PEERS`.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from ..measurement import ONE_THREAD

SCRIPT_DIRECTORY = Path(__file__).parent
ENVIRONMENTS_DIRECTORY = Path(
    os.environ.get("POLYFILTER_PEERS", SCRIPT_DIRECTORY.parents[1] / "build" / "peers")
)
REQUIREMENTS = {
    "numpyro": ("numpyro==0.23.0", "jax==0.12.2", "numpy==2.6.0"),
    "particles": ("particles==0.4", "numpy==1.26.4", "scipy==1.17.1"),
    "pypomp": ("pypomp==1.2.0", "jax==0.12.2", "numpy==2.6.0"),
    "pypomp-cuda": ("pypomp==1.2.0", "jax[cuda13]==0.12.2", "numpy==2.6.0"),
    "statsmodels": ("statsmodels==0.15.0", "numpy==2.6.0", "scipy==1.18.1"),
}
OPTIONAL_PEERS = ("pypomp-cuda",)
"""Their environments are created only when they are named."""
# particles requires NumPy 1, which has no wheels for Python 3.13 or later.
INTERPRETERS = dict.fromkeys(REQUIREMENTS, sys.executable) | {"particles": "python3.11"}


def get_peer_interpreter(name):
    return ENVIRONMENTS_DIRECTORY / name / "bin" / "python"


@contextmanager
def start_peer(name):
    """Start the peer's script, and yield a function from a request to its response."""
    if not get_peer_interpreter(name).exists():
        raise SystemExit(
            f"{name} is not in {ENVIRONMENTS_DIRECTORY}. Run `python -m benchmarks.peers {name}`."
        )
    package, *arguments = name.split("-")
    script, pipe = SCRIPT_DIRECTORY / f"with_{package}.py", subprocess.PIPE
    command = [get_peer_interpreter(name), script, *arguments]
    environment = os.environ | ONE_THREAD
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

        def query_peer(request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield query_peer
