"""Each file here is one problem. The catalogue reads it as text; only the referee runs it."""
