"""Rounds of calls between a referee and a candidate, and the worker's proxies of those two processes.

It runs in the worker process, and is its trust boundary: nothing from a candidate is believed unchecked.
"""
