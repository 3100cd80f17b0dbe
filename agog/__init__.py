"""agog: tensors with gradients, run eagerly or staged through a small compiler."""
