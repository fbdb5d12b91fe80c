"""Whether a request thinks, and how hard."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

from pydantic import ConfigDict, Field

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect, ThinkingMode
from dsv4_stream.serving.requests.bodies import Shape

_EFFORTS: Final = {
    **dict.fromkeys(["none", "minimal", "low"], "low"),
    **dict.fromkeys(["medium", "high", "xhigh"], "high"),
    **dict.fromkeys(["max", "ultra"], "max"),
}
_Budget = Annotated[int, Field(ge=-1, strict=False)]  # -1 is none


class Thinking(Shape):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: _Budget = -1


class Reasoning(Shape):
    effort: Any = None
    summary: str | None = None
    # OpenRouter's.
    enabled: bool | None = None
    max_tokens: _Budget = -1


class TemplateOptions(Shape):
    """What the clients of vLLM and SGLang tell a chat template."""

    model_config = ConfigDict(extra="forbid")

    thinking: bool | None = None
    enable_thinking: bool | None = None
    thinking_mode: ThinkingMode | None = None
    reasoning_effort: Any = None
    drop_thinking: bool = True
    clear_thinking: bool = True
    preserve_thinking: bool = False


class ThinkingOptions(Shape):
    """Clients carry each other's switches from protocol to protocol, so all read them all."""

    thinking: Thinking | None = None
    reasoning: Reasoning = Reasoning()
    reasoning_effort: Any = None
    enable_thinking: bool | None = None
    thinking_token_budget: _Budget = -1
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    def decide(
        self, places: dict[str, str], effort: object = None, by_default: bool = True
    ) -> dict[str, Any]:
        """The fields of a `Request` on thinking, and its `places`.

        `effort` is the protocol's own, and comes first. With no effort and no switch at all,
        the request thinks `by_default`.
        """
        kwargs = self.chat_template_kwargs
        efforts = [
            (effort, places.get("effort", "")),
            (self.reasoning_effort, "reasoning_effort"),
            (self.reasoning.effort, "reasoning.effort"),
            (kwargs.reasoning_effort, "chat_template_kwargs.reasoning_effort"),
        ]
        effort, place = next((each for each in efforts if each[0] is not None), efforts[0])
        options = {key: value for key, value in vars(kwargs).items() if value is not None}
        switches = [
            self.thinking and self.thinking.type != "disabled",
            self.reasoning.enabled,
            self.enable_thinking,
            kwargs.thinking_mode and kwargs.thinking_mode == "thinking",
        ]
        switch = next((bool(each) for each in switches if each is not None), None)
        budgets = [self.thinking_token_budget, self.reasoning.max_tokens]
        budgets += [self.thinking.budget_tokens] if self.thinking else []
        drops = kwargs.drop_thinking and kwargs.clear_thinking and not kwargs.preserve_thinking
        blamed = ["effort", "thinking"] if effort == "none" else ["effort"]
        return {
            "thinking": is_thinking({**options, "reasoning_effort": effort}, switch, by_default),
            "effort": effort,
            "thinking_budget": next((each for each in budgets if each >= 0), None),
            "drop_thinking": drops,
            "places": places | dict.fromkeys(blamed, place),
        }


def is_thinking(
    options: Mapping[str, object], switch: bool | None = None, by_default: bool = True
) -> bool:
    """Decide by the effort `none`, then the protocol's own `switch`, then a template's.

    `options` are a chat template's, and are read as vLLM reads them: it thinks if either
    of `thinking` and `enable_thinking` says so. If neither is there, an effort turns it on.
    """
    if options.get("reasoning_effort") == "none":
        return False
    if switch is not None:
        return switch
    switches = [options[key] for key in ("thinking", "enable_thinking") if key in options]
    return any(switches) if switches else by_default or options.get("reasoning_effort") is not None


def effort_in(dialect: Dialect, effort: object, place: str) -> str | int | None:
    """The dialect's level for an effort. None, which writes nothing, if it has no such level."""
    effort = "high" if effort is None else effort
    if isinstance(effort, str) and effort in _EFFORTS:
        return _EFFORTS[effort] if _EFFORTS[effort] in dialect.efforts else None
    if type(effort) is int and min(effort, 100) in dialect.efforts:
        return min(effort, 100)
    numbers = ", or 1 to 100" if 1 in dialect.efforts else ""
    raise RequestError(place, f"must be one of {', '.join(_EFFORTS)}{numbers}")
