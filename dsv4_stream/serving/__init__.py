"""What all protocols share: a neutral request, its prompt and parser, and the reply.

A protocol checks a body (`bodies.py`) and reads it into a `Request` (`request.py`), using
`history.py`, `tools.py` and `thinking.py` for every rule that is not its own. A `Plan`
(`plan.py`) turns the request into segments and parsers. The protocol's writer then turns
events into its stream, or a `Reply` (`reply.py`) into its whole answer.

The gateway takes the same steps one by one: a protocol's `read_request(body, dialect)`, any
rule of its own over the `Request`, and then that protocol's subclass of `Plan`.
"""
