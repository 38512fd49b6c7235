"""Extraction of the code to judge from a language model's reply.

The candidate runs it on the submission, and the referee on the reference. The text is untrusted, and is
parsed but never run. `code` is the entry point.
"""
