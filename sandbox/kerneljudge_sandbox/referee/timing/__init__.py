"""The referee's measurements: the baselines, the outside clock and the contention probe.

They use only the referee's own clocks. The candidate's sync flags are untrusted, and only say when to read
them.
"""
