"""What a model offers beyond simulation and an observation density."""

from enum import StrEnum


class Capability(StrEnum):
    """Each value completes the phrase "a model with ..." in error messages."""

    BINARY_STATES = "on/off states"
    OPTIMAL_PROPOSAL = "a state that can be drawn given its observation"
    NETWORK_RULES = "Boolean rules"
    DISCRETE_UNKNOWNS = "discrete unknowns"
    PARTICLE_PARAMETERS = "parameters that can vary by particle"
    RIGHT_TRUNCATION = "right-truncated columns"
    REAL_STATES = "real-valued states"
    EXACT_LIKELIHOOD = "deterministic or linear-Gaussian equations, and no particle filter"
    LIKELIHOOD_TERMS = "censored values and replicates in its likelihood"
