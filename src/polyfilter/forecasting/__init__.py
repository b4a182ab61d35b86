"""Forecast products of any model family: quantile levels, path summaries and hub files."""
