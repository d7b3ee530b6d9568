"""Read any input as batches of columns.

In this package, columns are identified by index, and frames name their columns "0", "1", ...,
because Polars would interpret a name such as `^a$` or `*` as a pattern.
"""
