"""Chat Completions over a raw completion backend. Started by `dsv4-stream serve`."""
