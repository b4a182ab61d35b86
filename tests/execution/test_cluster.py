"""A real Dask scheduler, with worker processes on loopback."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner
from execution.cases import CELL_CYCLE, FLU, assert_results_identical

import polyfilter
from polyfilter.cli.commands import app
from polyfilter.errors import InputError
from polyfilter.execution import cluster


def test_scheduler_without_dask_names_install_command(run_case, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install "\.\[dask\]"'):
        run_case("gibbs", scheduler="tcp://127.0.0.1:1")


def test_unreachable_scheduler_is_rejected(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
        for address in (f"127.0.0.1:{port}", f"nonsense://127.0.0.1:{port}", "127.0.0.1:port", ""):
            outcome = CliRunner().invoke(app, ["filter", *map(str, FLU), "--scheduler", address])
            assert outcome.exit_code == 2
            assert "Start one with `dask scheduler`" in outcome.stderr


@pytest.fixture
def scheduler():
    """A local cluster without workers, and a function that adds a worker process."""
    from distributed import LocalCluster

    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as local, ExitStack() as stack:

        def add_worker():
            command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
            command += ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            worker = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(worker.kill)
            return worker

        yield local, add_worker


@pytest.mark.slow
def test_scheduler_without_workers_is_rejected(scheduler, run_case, monkeypatch):
    monkeypatch.setattr(cluster, "_WORKER_TIMEOUT_SECONDS", 0.3)
    with pytest.raises(InputError, match="has no workers"):
        run_case("gibbs", scheduler=scheduler[0].scheduler_address)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "options"),
    [(CELL_CYCLE, {"iterations": 1_000}), (FLU, {"iterations": 100, "particles": 200})],
    ids=["network", "epidemic"],
)
def test_cluster_result_is_identical_when_worker_is_killed(scheduler, inputs, options):
    local, add_worker = scheduler
    killed_worker, _ = add_worker(), add_worker()
    local.wait_for_workers(2, timeout=60)
    expected, address = polyfilter.sample(*inputs, seed=1, **options), local.scheduler_address
    assert_results_identical(
        polyfilter.sample(*inputs, seed=1, scheduler=address, **options), expected
    )

    def kill_when_both_are_busy(task, done, total):
        states = list(local.scheduler.workers.values())
        if task.startswith("chain") and all(state.processing for state in states):
            killed_worker.kill()

    actual = polyfilter.sample(
        *inputs, seed=1, scheduler=address, progress=kill_when_both_are_busy, **options
    )
    assert killed_worker.poll() is not None
    assert_results_identical(actual, expected)


@pytest.mark.slow
def test_smc_on_cluster_is_identical(scheduler, run_case):
    local, add_worker = scheduler
    add_worker()
    local.wait_for_workers(1, timeout=60)
    actual = run_case("flu smc", scheduler=local.scheduler_address)
    assert_results_identical(actual, run_case("flu smc", threads=1))
