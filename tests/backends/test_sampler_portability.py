"""The block samplers on other targets: a processor without FMA, AArch64, and plain Python."""

import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

from polyfilter.backends.cpu.samplers import BLOCK_SAMPLERS

# Between them, these use every kernel of the block samplers.
ARGUMENTS = {"gamma": (0.8, 1), "poisson": (20,)}
DRAW_SCRIPT = f"""
import sys
import numpy as np
from polyfilter.backends.cpu.samplers import BLOCK_SAMPLERS

draws = {{name: np.empty(200) for name in {list(ARGUMENTS)}}}
for name, arguments in {ARGUMENTS}.items():
    columns = [np.linspace(0, 2, 200) * argument for argument in arguments]
    BLOCK_SAMPLERS[name](-7, 1001, draws[name], *columns)
np.savez(sys.argv[1], **draws)
"""
IR_SCRIPT = f"""
import sys
from pathlib import Path
{DRAW_SCRIPT}
for name in draws:
    (ir,) = BLOCK_SAMPLERS[name].inspect_llvm().values()
    Path(sys.argv[1]).with_name(name + ".ll").write_text(ir)
"""
GENERIC_PROCESSOR = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}


def run_script(script, directory, variables):
    """Run `script` with the environment `variables`, and compare its draws with this process's."""
    environment = os.environ | variables | {"POLYFILTER_CACHE": str(directory / "cache")}
    path = directory / "draws.npz"
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True)
    with np.load(path) as draws:
        for name, arguments in ARGUMENTS.items():
            expected = np.empty(200)
            columns = [np.linspace(0, 2, 200) * argument for argument in arguments]
            BLOCK_SAMPLERS[name](-7, 1001, expected, *columns)
            np.testing.assert_allclose(draws[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)


def test_draws_without_the_jit_equal_compiled_draws(tmp_path):
    run_script(DRAW_SCRIPT, tmp_path, {"NUMBA_DISABLE_JIT": "1"})


@pytest.mark.slow
def test_samplers_run_without_fma_and_compile_to_aarch64_vector_code(tmp_path):
    run_script(IR_SCRIPT, tmp_path, GENERIC_PROCESSOR)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    for name in ARGUMENTS:
        ir = (tmp_path / f"{name}.ll").read_text()
        assert "@llvm.x86" not in ir
        module = llvm.parse_assembly(ir)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        assert re.search(r"fmla\s+v\d+\.4s", machine.emit_assembly(module)), name
