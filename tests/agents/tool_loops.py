"""A tool loop in each library, as its users write one. It runs in the libraries' own environment.

Usage: tool_loops.py LOOP BASE_URL KEY. It prints the last answer.
"""

import sys
from functools import partial

MODEL, TASK = "deepseek-v4", "Will it rain in Kyoto?"
_, LOOP, URL, KEY = sys.argv


def forecast(city: str, days: int) -> str:
    """Look up the weather."""
    return f"{days} dry days in {city}"


def langchain(provider="openai", **options):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_deepseek import ChatDeepSeek
    from langchain_openai import ChatOpenAI

    if provider == "openai":
        model = ChatOpenAI(model=MODEL, base_url=URL, api_key=KEY, **options)
    else:
        model = ChatDeepSeek(model=MODEL, api_base=URL, api_key=KEY, **options)
    model, messages = model.bind_tools([tool(forecast)]), [HumanMessage(TASK)]
    while (answer := model.invoke(messages)).tool_calls:
        messages += [answer, *map(tool(forecast).invoke, answer.tool_calls)]
    return answer.text


def pydantic_ai(api):
    from pydantic_ai import Agent
    from pydantic_ai.models import openai
    from pydantic_ai.providers.openai import OpenAIProvider

    model = getattr(openai, api)(MODEL, provider=OpenAIProvider(base_url=URL, api_key=KEY))
    return Agent(model, tools=[forecast]).run_sync(TASK).output


LOOPS = {
    "langchain": langchain,
    "langchain-streamed": partial(langchain, streaming=True),
    "langchain-deepseek": partial(langchain, "deepseek", streaming=True),
    "langchain-responses": partial(langchain, streaming=True, use_responses_api=True),
    "pydantic-ai": partial(pydantic_ai, "OpenAIChatModel"),
    "pydantic-ai-responses": partial(pydantic_ai, "OpenAIResponsesModel"),
}
print(LOOPS[LOOP]())
