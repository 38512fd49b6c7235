"""The stored problems: finding them, admitting submissions to them, and changing them by a push or a file.

Runs in the API process. A problem's text comes from a maintainer. It is parsed here, and never run.
"""
