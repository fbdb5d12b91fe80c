"""Adapters for inference engines. Each imports its engine; this package imports none."""
