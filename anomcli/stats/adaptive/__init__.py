"""A Gaussian on forecast residuals that keeps learning. docs/time.md gives the method.

Rows are processed in blocks, counted from the start of their series. Within an epoch of several
blocks, the profiles, scales and thresholds are fixed, so everything is a feed-forward array
operation. The state advances by whole blocks, and the rows of an incomplete one are stored and
processed again. That makes the results independent of the batch boundaries.

In shapes, s counts series, d columns, b blocks, l the rows of a block, and t = b × l.
"""
