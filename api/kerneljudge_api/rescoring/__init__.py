"""Re-scores: running them, publishing them, and reporting what they change."""
