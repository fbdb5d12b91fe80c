"""Where completions come from: an engine over HTTP, or a log."""
