"""Ops on tensors whose lengths are known only at run time. See `dispatch/padded.py`.

A *rule* takes the place of an op's body. It masks the padding of its operands on the way in, and of its
results on the way out. So whatever is computed from the padding reaches neither a value nor a gradient.
"""
