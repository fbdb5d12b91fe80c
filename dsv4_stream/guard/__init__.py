"""Telling a sampler which ids keep the markup of a call well formed."""
