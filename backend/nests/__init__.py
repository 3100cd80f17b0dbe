"""What the targets share in turning a loop nest into a kernel.

`body.py` flattens a nest's body and arranges its axes, `spec.py` describes the resulting kernel, and
`reduction_passes.py` decides in which of its loops each value is computed.
"""
