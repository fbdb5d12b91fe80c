"""HTTP, for `dsv4-stream serve` and `dsv4-stream proxy`.

Both share `server` (the processes), `site` (what a request must pass) and `reply` (sending one).

For `serve`, `app` routes a request to its entry in `protocols`, `service` makes a `Turn` of it,
and `turn` gets that turn's completions from one of `backends`.
"""
