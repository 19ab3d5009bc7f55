"""Heads: a pyramid in, candidates or losses out.

`forward(levels)` returns boxes `(B, K, 5)` and class scores `(B, K, C)` in float32, before NMS.
`loss(levels, targets)` returns scalars by name: those that start with `loss_` are summed and
minimised, and the rest are only logged.
"""
