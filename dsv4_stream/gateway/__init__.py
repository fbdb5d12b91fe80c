"""An HTTP API over a raw completion backend. Started by `dsv4-stream serve`.

`server` runs the processes, `app` routes a request to its entry in `protocols`, and
`service` makes a job of it. A `turn` then reads completions from one of `backends`
through the parser, and a `reply` sends its events to the client.
"""
