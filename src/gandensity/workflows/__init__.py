"""Whole jobs, from inputs to results."""
