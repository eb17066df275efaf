"""An agent on the standard library alone. Its address is fixed when it is imported."""

import json
import os
import urllib.request

import till

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": {}}}]


def complete(messages, url=URL):
    body = json.dumps({"model": "m", "messages": messages, "tools": TOOLS}).encode()
    with urllib.request.urlopen(url, body) as response:
        return json.load(response)["choices"][0]["message"]


def agent(prompt, session):
    messages = session.setdefault("messages", [])
    messages.append({"role": "user", "content": prompt})
    while True:
        messages.append(reply := complete(messages))
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            result = till.pay(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
