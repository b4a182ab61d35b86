"""Hidden states and unknown parameters from noisy time series.

The verbs take paths or objects, and return results that hold pandas tables. They are imported on
first use, so that `import polyfilter` and `polyfilter --help` stay fast.
"""

lazy from polyfilter.api.backtest_verbs import backtest, ensemble
lazy from polyfilter.api.comparison_verb import compare
lazy from polyfilter.api.diagrams import diagram
lazy from polyfilter.api.examples import example
lazy from polyfilter.api.likelihoods import likelihood
lazy from polyfilter.api.network_verbs import attractors, design, screen
lazy from polyfilter.api.online import Online
lazy from polyfilter.api.result_loading import load_result
lazy from polyfilter.api.verbs import check, filter, fit, forecast, sample, scenarios, simulate
lazy from polyfilter.errors import InputError
lazy from polyfilter.inference.search import optimise

__version__ = "0.2.0.dev0"

__all__ = [
    "InputError",
    "Online",
    "attractors",
    "backtest",
    "check",
    "compare",
    "design",
    "diagram",
    "ensemble",
    "example",
    "filter",
    "fit",
    "forecast",
    "likelihood",
    "load_result",
    "optimise",
    "sample",
    "scenarios",
    "screen",
    "simulate",
]
