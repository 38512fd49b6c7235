"""The adapter for Triton: every use of one of its private names, and every patch of it.

The fork server runs `preload`, which installs `launcher`. A candidate installs the hooks of `compiler`, and
reads `errors`. On a CPU worker Triton's interpreter stands in for the GPU, and the candidate extends it with
`interpreter`, `libdevice` and `narrow_floats`.
"""
