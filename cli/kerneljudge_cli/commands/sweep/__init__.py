"""A problem's whole range of sizes, as a table and a plot."""
