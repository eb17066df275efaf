"""Workload W: tasks of four reads and an answer, five model calls in all.

Run as a script, it is the peers' model server, or with a count, pydantic-evals' whole run.
"""

import asyncio
import json
import sys

SYSTEM = "You are a coding agent. Use the tools."
TARGET = "MAGIC-4242"
ANSWER = "I read all four files and compared them line by line. " * 3 + f"The value is {TARGET}."
AT_ONCE = 10


def prompt(number):
    return f"Task {number}: read f0.txt to f3.txt and report the magic value."


async def read_file(file_path: str) -> str:
    """Read a text file.

    Args:
        file_path: File to read.
    """
    return content(file_path)


def content(path):
    return f"{path}: the quick brown fox jumps over a lazy dog\n" * 40


def babi_suite(count):
    """As a person writes YAML, with no aliases. Each trial must lay out its four files."""
    names = ("f0.txt", "f1.txt", "f2.txt", "f3.txt")
    lines = ["tasks:"]
    for number in range(count):
        lines += [f"  - name: task-{number}", f'    prompt: "{prompt(number)}"', "    files:"]
        for name in names:
            lines += [f"      {name}: |", *(f"        {x}" for x in content(name).splitlines())]
        lines.append("    script:")
        for name in names:
            lines += ["      - tool_calls:", "          - name: read_file"]
            lines.append(f"            arguments: {{file_path: {name}}}")
        lines += [f"      - text: {ANSWER}", "    checks:", f"      - answer_contains: {TARGET}"]
    return "\n".join(lines) + "\n"


def langgraph(model):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model=model, use_responses_api=False)
    graph = create_agent(chat, [read_file], system_prompt=SYSTEM)

    async def run(text):
        return (await graph.ainvoke({"messages": [("user", text)]}))["messages"][-1].content

    return run


def pydanticai(_):
    from same_agent import agent

    async def run(text):
        return (await agent.run(text)).output

    return run


def sdk(model):
    from openai import AsyncOpenAI

    client = AsyncOpenAI()
    parameters = {"type": "object", "properties": {"file_path": {"type": "string"}}}
    about = {"description": "Read a text file.", "parameters": parameters}
    tools = [{"type": "function", "function": {"name": "read_file", **about}}]

    async def run(text):
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
        while True:
            whole = await client.chat.completions.create(
                model=model, messages=messages, tools=tools
            )
            reply = whole.choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = await read_file(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return run


def run_pydantic_evals(tasks):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Contains

    cases = [Case(name=str(number), inputs=prompt(number)) for number in range(tasks)]
    dataset = Dataset(name="w", cases=cases, evaluators=[Contains(TARGET)])
    report = dataset.evaluate_sync(pydanticai("scripted"), max_concurrency=AT_ONCE, progress=False)
    report.print()
    passed = sum(all(a.value for a in case.assertions.values()) for case in report.cases)
    print(f"accuracy {passed / tasks:.3f}")


async def serve():
    """Not streaming, since Inspect's bridge cannot."""
    from aiohttp import web

    async def chat(request):
        body = await request.json()
        done = sum(message["role"] == "tool" for message in body["messages"])
        function = {"name": "read_file", "arguments": json.dumps({"file_path": f"f{done}.txt"})}
        calls = [{"id": f"call_{done}", "type": "function", "function": function}]
        said = {"content": None, "tool_calls": calls} if done < 4 else {"content": ANSWER}
        finish = "tool_calls" if done < 4 else "stop"
        choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": finish}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        head = {"id": "c", "object": "chat.completion", "created": 1, "model": body["model"]}
        return web.json_response(head | {"choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    server = web.AppRunner(app, access_log=None)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{server.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    run_pydantic_evals(int(sys.argv[1])) if sys.argv[1:] else asyncio.run(serve())
