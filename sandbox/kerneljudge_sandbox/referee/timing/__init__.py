"""The referee's part in timing: it times the submission, runs the baselines, and probes for contention."""
