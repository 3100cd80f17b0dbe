"""What the targets share in turning a loop nest into a kernel.

`body.py` flattens a nest's body and arranges its axes, and `spec.py` describes the resulting kernel.
`reduction_passes.py` decides in which of its loops each value is computed, and `evaluator.py` emits it.
"""
