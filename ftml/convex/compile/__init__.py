"""Compiling plain Python, written for one seed, to run on many. No method needs to know how."""
