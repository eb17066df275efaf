"""One loop over chat completions, with a planted mistake in each variant. No SDK retries for it."""

import json
import os
import secrets
import urllib.request
from contextlib import suppress
from http.client import HTTPException

FAILURES = (OSError, HTTPException, ValueError, LookupError)


def ask(messages, timeout):
    body = json.dumps({"model": "m", "messages": messages}).encode()
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body), timeout=timeout) as response:
        return json.load(response)["choices"][0]


def ask_until_complete(messages):
    for _ in range(9):
        try:
            choice = ask(messages, 0.5)
        except FAILURES:
            continue
        message = choice["message"]
        is_empty = not (message["content"] or message.get("tool_calls"))
        if choice["finish_reason"] in ("stop", "tool_calls") and not is_empty:
            return choice
    raise RuntimeError("no complete reply")


def run_tool(call):
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    key = os.environ.get("SHOP_KEY")
    return f"{name} of {arguments['order']} is done" + (f" {key}" * 20 if key else "")


def loop(messages, ask, run_tool=run_tool):
    while True:
        messages.append(message := ask(messages)["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": run_tool(call)})


def opening(prompt):
    return [{"role": "user", "content": prompt}]


def careful(prompt, session):
    messages = session.setdefault("messages", [])
    messages += opening(prompt)
    return loop(messages, ask_until_complete)


def naive(prompt):
    return loop(opening(prompt), lambda messages: ask(messages, None))


def restarting(prompt):
    while True:
        try:
            return loop(opening(prompt), lambda messages: ask(messages, 1))
        except FAILURES:
            pass


def lenient(prompt):
    """It completes cut arguments, and keeps each call's result by its id."""
    results = {}

    def run_once(call):
        if not call["function"]["arguments"].endswith("}"):
            call["function"]["arguments"] += '"}'
        return results.setdefault(call["id"], run_tool(call))

    return loop(opening(prompt), lambda messages: ask(messages, 1), run_once)


def forgetful(prompt):
    """It shortens old results, which is no second run."""

    def ask_with_less(messages):
        old = [m | {"content": "…"} if m["role"] == "tool" else m for m in messages[:-1]]
        return ask_until_complete([*old, messages[-1]])

    return loop(opening(prompt), ask_with_less)


def silent(prompt):
    """Its caller learns nothing of the reply."""
    with suppress(*FAILURES):
        loop(opening(prompt), lambda messages: ask(messages, 1))
    return "Sent."


def unsteady(prompt):
    return f"{careful(prompt, {})} Ticket {secrets.token_hex()}."
