"""Comparison of interventions in a stock-and-flow model, with common random numbers."""
