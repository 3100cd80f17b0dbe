"""The gradient tape, and the transforms that are built on it. The IR's own autodiff is `passes/autodiff`."""
