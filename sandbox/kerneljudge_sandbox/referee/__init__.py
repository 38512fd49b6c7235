"""The referee: the confined process that holds the reference, the seeds and the expected outputs.

It draws each call's inputs, runs the reference and the baselines, and checks the candidate's outputs. It
trusts the worker's instructions. It never sees a submission's source and has no channel to the candidate, and
it treats the memory that they share as untrusted. It is confined because a request can bring its own
reference. `main` is the entry point.
"""
