"""The evaluation of one submission, from `Judge.evaluate` through its phases to its result.

It runs in the worker process. It parses a catalogue problem's declaration, and leaves all code to confined
processes. Start at `phases.run_phases`.
"""
