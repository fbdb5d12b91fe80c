"""How a request is sampled where it does not say."""

from typing import Any

from dsv4_stream.serving.requests.plan import Plan


def sampling_with_defaults(plan: Plan) -> dict[str, Any]:
    """The defaults are DeepSeek's. Left unset, each engine would use values of its own."""
    is_agent = plan.tools and plan.request.thinking and plan.dialect.name != "v4.1"
    return {"temperature": 1.0, "top_p": 0.95 if is_agent else 1.0, **plan.sampling}
