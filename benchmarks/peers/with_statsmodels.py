"""Linear-Gaussian models for statsmodels' Kalman filter and smoother.

Each line of standard input is a request. The response has the log-likelihood, and the median CPU
time of the faster of the conventional and univariate filters.
"""

import json
import sys
import time
from statistics import median

import numpy as np
from statsmodels.tsa.statespace import kalman_smoother


def build_smoother(request, is_univariate):
    transition, design = np.array(request["transition"]), np.array(request["design"])
    process_covariance = np.diag(np.square(request["process_sds"]))
    smoother = kalman_smoother.KalmanSmoother(*design.shape)
    smoother.bind(np.array(request["rows"]))
    smoother["transition"], smoother["design"] = transition, design
    smoother["selection"], smoother["state_cov"] = np.eye(len(transition)), process_covariance
    smoother["obs_cov"] = np.eye(len(design))
    first_covariance = transition @ transition.T + process_covariance
    smoother.initialize_known(np.zeros(len(transition)), first_covariance)
    smoother.filter_univariate = is_univariate
    smoother.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    return smoother


def measure_seconds(function):
    function()
    durations = []
    while len(durations) < 3 or sum(durations) < 0.1:
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return median(durations)


for line in sys.stdin:
    request = json.loads(line)
    smoothers = [build_smoother(request, is_univariate) for is_univariate in (False, True)]
    seconds = min(measure_seconds(getattr(item, request["method"])) for item in smoothers)
    print(json.dumps({"seconds": seconds, "log_likelihood": smoothers[0].loglike()}), flush=True)
