"""The fast path: from a call's arguments to a key, and from that to the plan of a dispatch-cache entry."""
