"""The confined process that holds the reference, the seeds and the comparison."""
