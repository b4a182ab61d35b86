"""Migrations of the stored states of Metropolis chains and IF2 runs, in order from version 1."""

from typing import Any

from polyfilter.execution.migrations import rename_keys

_CHAIN_KEYS = {
    "level": "log_posterior",
    "level_key": "estimate_key",
    "stride": "step_size",
    "probes": "repeated_estimates",
}
_MOVE_KEYS = {"toll": "threshold", "density": "log_proposal_density"}
_LOG_KEYS = {"levels": "log_posteriors", "tried": "proposals"}
_TUNING_KEYS = {
    "shares": "move_probabilities",
    "root": "covariance_root",
    "wanted": "target_acceptance",
}
_MIXTURE_KEYS = {
    "shares": "weights",
    "roots": "cholesky_factors",
    "inverses": "inverse_factors",
    "heights": "log_peaks",
}
_SWARM_KEYS = {
    "wandering": "covariance",
    "free": "is_free",
    "warmth": "initial_min_sd",
    "centres": "swarm_means",
}


def _rename_chain_keys(state: dict[str, Any]) -> dict[str, Any]:
    """Migrate a version 1 checkpoint of a Metropolis chain to the current key names."""
    tuning = rename_keys(state["tuning"], _TUNING_KEYS)
    return rename_keys(state, _CHAIN_KEYS) | {
        "move": rename_keys(state["move"], _MOVE_KEYS),
        "log": rename_keys(state["log"], _LOG_KEYS),
        "tuning": tuning | {"mixture": rename_keys(tuning["mixture"], _MIXTURE_KEYS)},
    }


def _rename_swarm_keys(value: Any) -> Any:
    """Migrate a version 1 checkpoint of an IF2 run to the current key names."""
    # A finished run is stored as its optimum.
    return rename_keys(value, _SWARM_KEYS) if isinstance(value, dict) else value


def _add_final_min_sd(value: Any) -> Any:
    """Migrate a version 2 checkpoint of an IF2 run, which cooled to a fixed floor."""
    return value | {"final_min_sd": 0.004} if isinstance(value, dict) else value


CHAIN_MIGRATIONS = (_rename_chain_keys,)
IF2_MIGRATIONS = (_rename_swarm_keys, _add_final_min_sd)
