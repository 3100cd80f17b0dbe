"""What runs plans: tensors' storage, the context, the executor, caches and the native core."""
