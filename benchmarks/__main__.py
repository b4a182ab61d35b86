"""Time polyfilter against its baselines, and print the tables of docs/performance.md.

Each group is a module with a `generate_rows` function, and runs in a separate process. Rows go to
standard error as they are measured, and tables to standard output. Run it on an idle machine.
"""

import argparse
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from .runner import run_group
from .tables import print_tables

GROUPS = (
    "published",
    "networks",
    "stockflow",
    "posteriors",
    "pomp_models",
    "untuned_models",
    "epidemics",
    "kalman",
    "gradients",
    "imported",
    "searches",
    "files",
    "commands",
    "scaling",
    "threads",
    "limits",
)
# These run only when named, since they need other hardware.
OPTIONAL_GROUPS = ("gpu",)
# The processes of the groups and of the peers inherit these, for Numba, NumPy 1 and 2, and XLA.
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL "
    "AVX512_ICL AVX512_SPR",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def run_benchmarks():
    """Run the groups named on the command line, or all groups, and print their tables."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choices = GROUPS + OPTIONAL_GROUPS
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(choices)}")
    parser.add_argument("--avx2", action="store_true", help="limit both sides to AVX2 code")
    arguments = parser.parse_args()
    names = arguments.groups or GROUPS
    if arguments.avx2:
        os.environ.update(AVX2_ENVIRONMENT)
    if unknown := set(names) - set(choices):
        parser.error(f"'{unknown.pop()}' is not a valid group. Choose from: {', '.join(choices)}.")
    failed_groups = []
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            future = executor.submit(run_group, name)
        # The remaining groups run even if this one fails.
        if error := future.exception():
            traceback.print_exception(error)
            failed_groups.append(name)
        else:
            print_tables(*future.result())
    if failed_groups:
        raise SystemExit(f"These groups failed, and have no tables: {', '.join(failed_groups)}.")


if __name__ == "__main__":
    run_benchmarks()
