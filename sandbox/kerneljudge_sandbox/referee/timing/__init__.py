"""The referee's part in timing: it times the submission, and runs the baselines."""
