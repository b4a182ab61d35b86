"""Analyses of a known or inferred network: attractors, intervention screens and design."""
