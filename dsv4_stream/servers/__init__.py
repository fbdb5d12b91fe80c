"""HTTP, for `dsv4-stream serve` (`gateway/`) and `dsv4-stream proxy` (`proxy/`).

Both share `server` (the processes), `site` (what a request must pass), `protocols` (the APIs that
they offer) and `responder` (sending one reply).
"""
