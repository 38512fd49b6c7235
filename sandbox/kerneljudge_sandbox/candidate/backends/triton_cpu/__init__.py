"""Triton's interpreter, which stands in for the GPU on a CPU worker: what we add to it, and what it lacks."""
