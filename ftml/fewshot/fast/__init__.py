"""The fast path: the standard networks with their derivatives written out."""
