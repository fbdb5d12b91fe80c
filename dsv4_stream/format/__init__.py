"""The wire format: dialects, tool names, segments, the vocabulary, JSON text and logs."""
