"""Backtests of any model family: scoring rules, a persistence baseline and ensembles."""
