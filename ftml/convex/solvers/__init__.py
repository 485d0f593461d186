"""Certified minimisers. What no solver can prove is NaN, never an approximation."""
