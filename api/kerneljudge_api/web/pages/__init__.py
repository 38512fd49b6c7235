"""The web pages. They are rendered in the API process, and load nothing from other sites.

Names, source and messages are untrusted text, and the templates escape all of it.
"""
