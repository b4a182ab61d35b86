"""Execution of particle filters on a CUDA GPU, with one thread for each particle.

A kernel is a Python function `kernel(filter_index, item, batch)`, which runs once for each filter
of a batch and each item, such as a particle. No kernel has a barrier or a floating-point atomic,
so results do not depend on the order of threads, and a loop on the CPU can simulate a launch.
"""
