"""The candidate: the confined, single-use process in which a submission runs, and the only such process.

Once the submission is imported it controls the process, this code included, so nothing that the candidate
reports is trusted. It is therefore given no expected output, no seed of an input, no declaration of a hidden
case and no part in the comparison. `main` is the entry point.
"""
