"""Confinement, the warm parent, builds, and all that runs beside a submission."""
