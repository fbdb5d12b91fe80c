"""A tool loop in each library, on a host. It runs in the libraries' own environment.

Usage: hosted_loops.py LOOP CODE. `CODE` is from docs/hosted.md, and makes `model`.
It prints the last answer of a loop that is not streamed, and then of one that is.
"""

import asyncio
import sys
from functools import partial

TASK = "Will it rain in Kyoto?"
_, LOOP, CODE = sys.argv


def forecast(city: str, days: int) -> str:
    """Look up the weather."""
    return f"{days} dry days in {city}"


async def langchain(model, is_streamed, is_async):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool

    model, messages = model.bind_tools([tool(forecast)]), [HumanMessage(TASK)]
    ask = model.ainvoke if is_async else lambda *a, **k: asyncio.to_thread(model.invoke, *a, **k)
    while (answer := await ask(messages, stream=is_streamed)).tool_calls:
        messages += [answer, *map(tool(forecast).invoke, answer.tool_calls)]
    return answer.text


async def pydantic_ai(model, is_streamed):
    from pydantic_ai import Agent

    agent = Agent(model, tools=[forecast])
    if not is_streamed:
        return (await agent.run(TASK)).output
    async with agent.run_stream(TASK) as run:
        return await run.get_output()


async def openai_agents(model, is_streamed):
    from agents import Agent, Runner, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    agent = Agent(name="forecaster", model=model, tools=[function_tool(forecast)])
    if not is_streamed:
        return (await Runner.run(agent, TASK)).final_output
    run = Runner.run_streamed(agent, TASK)
    async for _ in run.stream_events():
        pass
    return run.final_output


LOOPS = {
    "langchain": [partial(langchain, is_async=each) for each in (False, True)],
    "pydantic-ai": [pydantic_ai],
    "openai-agents": [openai_agents],
}


async def main():
    names = {}
    exec(CODE, names)
    for loop in LOOPS[LOOP]:
        for is_streamed in (False, True):
            print(await loop(names["model"], is_streamed))


asyncio.run(main())
