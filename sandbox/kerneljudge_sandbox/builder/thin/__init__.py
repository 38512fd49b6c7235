"""Thin headers: building an extension without the slow parsing of torch's headers.

A small generated header, the facade, repeats only those of torch's declarations that the source uses. The
extension is linked to the support library, which holds their definitions. A source that the facade cannot
serve is built with the real headers. docs/explanation/builds.md explains the design.

The builder runs this package, on untrusted source. Only `prepare` runs elsewhere.
"""
