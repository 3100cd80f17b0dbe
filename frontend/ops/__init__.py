"""The library of ops. Their bodies promote and broadcast, then emit the strict primitives of `agog.ir`."""
