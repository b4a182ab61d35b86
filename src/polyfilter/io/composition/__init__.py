"""Composition of stock-and-flow models from the files under `[components]`."""
