"""The kernel profiler, which lists the kernels that a call ran, their times, and whose they are.

It runs in the candidate, so a submission that rewrites the harness can forge its reports. The probe also
starts it, to check that it works on the host.
"""
