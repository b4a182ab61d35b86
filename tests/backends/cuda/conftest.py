from functools import cache

import pytest
from cuda_simulator import SimulatedDevice

from polyfilter.backends.cuda.driver import CudaDevice
from polyfilter.errors import InputError
from polyfilter.stockflow import cuda_system

MODEL = """
time = { start = 0, step = 0.25 }
inputs = { file = "inputs.csv" }
lookups = { caution = [[0, 1], [500, 0.6]] }
stocks = { S = 2000, I = 20, bias = -0.5 }

[parameters]
beta = { value = 0.9, prior = "log_uniform(0.3, 3)" }
reporting = { value = 0.5, prior = "beta(3, 3)" }
recovery_rate = 0.4

[flows]
infection = { from = "S", to = "I", hazard = "beta * contacts * lookup(caution, I) * I / 2000" }
recovery = { from = "I", hazard = "recovery_rate" }
travel = { to = "I", arrivals = 2 }
drift = { to = "bias", rate = "-0.1 * bias", noise = 0.3 }

[observations]
cases = "poisson(mean=reporting * infection + 0.1)"
signal = "normal(mean=bias + 0.01 * I, sd=1)"
"""


@cache
def open_device(name):
    """Return the simulator or the GPU, and its queue of filters."""
    try:
        device = CudaDevice() if name == "gpu" else SimulatedDevice()
    except InputError as error:
        pytest.skip(str(error))
    return device, cuda_system.create_checked_queue(device)


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The device that `device="cuda"` selects during the test."""
    device, queue = open_device(request.param)
    monkeypatch.setattr("polyfilter.stockflow.family.open_gpu", lambda: queue)
    return device


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """An epidemic with counts, a diffusion, a lookup, an input and two observed columns."""
    directory = tmp_path_factory.mktemp("cuda_model")
    (directory / "inputs.csv").write_text("time,contacts\n0,1\n10,1.2\n40,0.7\n")
    (directory / "model.toml").write_text(MODEL)
    return directory / "model.toml"
