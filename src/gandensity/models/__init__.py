"""Generators: wrapping, checking, speeding up and loading them."""
