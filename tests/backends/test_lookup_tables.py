import os
import subprocess
import sys

import pytest
from llvmlite.binding import get_host_cpu_features

SCRIPT = """
import numpy as np
from polyfilter.backends.cpu.lookup_tables import build_lookup_table, look_up
from polyfilter.compiler import kernel, lanes

@kernel
def look_up_entries(entries, indices, out):
    table = build_lookup_table(lanes.load_vector(entries, 0))
    lanes.store_vector(out, 0, look_up(table, lanes.load_vector(indices, 0)))

entries, out = np.pi ** np.arange(8), np.empty(8)
indices = np.array([7, 0, 13, 4, 2**63 + 1, 3, 2**32 + 2, 6], np.uint64)
look_up_entries(entries, indices, out)
np.testing.assert_array_equal(out, entries[indices % 8])
"""


@pytest.mark.parametrize("features", [None, "+avx2", ""], ids=["host", "AVX2", "generic"])
def test_look_up_returns_the_indexed_entries(features, tmp_path):
    environment = os.environ | {"POLYFILTER_CACHE": str(tmp_path)}
    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("The processor has no AVX2.")
    if features is not None:
        environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
