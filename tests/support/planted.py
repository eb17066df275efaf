"""Two agents to test the probes with: one that is right on all, and one that is wrong on each.

They are one loop, which shares no code with Babi's. A probe names its session after itself, and
the wrong agent plants that probe's flaw alone.
"""

import asyncio
import inspect
import json
import time
from contextlib import nullcontext, suppress
from itertools import count
from typing import get_args

import aiohttp
from pydantic import ValidationError

from babi_common.events import Usage
from babi_common.stock import Feature, StockAgent, StockAnswer

MAX_STEPS, MAX_CORRECTIONS, MAX_RESULT = 8, 2, 5000


class BrokenStreamError(Exception):
    pass


class Right(StockAgent):
    offers = frozenset(get_args(Feature))

    def __init__(self, setup):
        super().__init__(setup)
        self.http = aiohttp.ClientSession()
        self.tools = {tool.name: tool for tool in setup.tools}
        self.histories, self.decisions, self.abandoned = {}, [], []

    def flaw(self, *probes):
        return False

    async def close(self):
        for task in self.abandoned:
            task.cancel()
        await self.http.close()

    @property
    def messages(self):
        key = "shared" if self.flaw("many-sessions") else self.session_id
        if key not in self.histories:
            file = self.setup.store and self.setup.store / f"{self.session_id}.json"
            is_stored = file and file.exists() and not self.flaw("stored-session")
            self.histories[key] = json.loads(file.read_text()) if is_stored else []
        return self.histories[key]

    def add(self, role, content, **fields):
        self.messages.append({"role": role, "content": content, **fields})
        if self.setup.store and not (self.flaw("kill-resume") and role != "user"):
            (self.setup.store / f"{self.session_id}.json").write_text(json.dumps(self.messages))

    def open_calls(self):
        answered = {message.get("tool_call_id") for message in self.messages}
        calls = [call for message in self.messages for call in message.get("tool_calls", ())]
        return [call for call in calls if call["id"] not in answered]

    def close_calls(self):
        for call in self.open_calls():
            self.add("tool", "Interrupted.", tool_call_id=call["id"])

    async def ask(self, prompt):
        if not self.flaw("cancel-tool"):
            self.close_calls()
        self.add("user", prompt)
        with self.span("turn", prompt=prompt if self.flaw("span-content") else ""):
            return await self.loop(run_open_calls=False)

    async def decide(self, approved):
        self.decisions.append(approved or self.flaw("approval-denied"))
        if self.flaw("approval-later"):
            self.messages[:] = [m for m in self.messages if m["role"] != "tool"]
        return await self.loop()

    async def resume(self):
        if not self.flaw("kill-in-write"):
            self.close_calls()
        return await self.loop()

    async def run_workflow(self, workflow):
        file = self.setup.store and self.setup.store / "workflow.json"
        is_stored = workflow.is_resumed and not self.flaw("workflow-resume")
        results, tasks = json.loads(file.read_text()) if is_stored else {}, {}

        async def run(step):
            needs = step.needs[:1] if self.flaw("crossed-joins") else step.needs
            if needs and self.flaw("uneven-branches"):
                needs += tuple(each.name for each in workflow.steps if not each.needs)
            await asyncio.gather(*(tasks[need] for need in needs))
            if step.name not in results:
                results[step.name] = await step.run(results)
                if file:
                    file.write_text(json.dumps(results))

        tasks |= {step.name: asyncio.create_task(run(step)) for step in workflow.steps}
        self.abandoned += tasks.values()
        try:
            await asyncio.gather(*tasks.values())
        finally:
            if not self.flaw("failing-branch"):
                for task in tasks.values():
                    task.cancel()
                await asyncio.wait(tasks.values())
        return results

    def span(self, name, **attributes):
        if not self.setup.tracer_provider or (self.flaw("spans") and name.startswith("tool")):
            return nullcontext()
        tracer = self.setup.tracer_provider.get_tracer("planted")
        return tracer.start_as_current_span(name, attributes=attributes)

    async def loop(self, run_open_calls=True):
        usage, corrections = Usage(), 0
        for step in count() if self.flaw("endless-loop", "output-calls") else range(MAX_STEPS):
            if (step or run_open_calls) and not await self.run_calls(self.open_calls()):
                return StockAnswer("", step, usage, needs_approval=True)
            with self.span("chat", **{"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 1}):
                reply, used = await self.complete(self.system_prompt(), self.messages, self.specs())
            usage = used if self.flaw("usage-counted") else usage + used
            self.add("assistant", **reply)
            if reply.get("tool_calls") and not self.flaw("malformed-call"):
                continue
            if not self.setup.output_type or self.flaw("output-prose"):
                return StockAnswer(reply["content"], step, usage)
            if self.flaw("output-invalid"):
                return StockAnswer("", step, usage, json.loads(reply["content"]))
            try:
                output = self.setup.output_type.model_validate_json(reply["content"])
                return StockAnswer("", step, usage, output)
            except ValidationError as error:
                corrections += 1
                if corrections > MAX_CORRECTIONS and not self.flaw("output-calls"):
                    raise
                self.add("user", str(error))
        raise RuntimeError("Too many steps.")

    def system_prompt(self):
        lines = [self.setup.system_prompt]
        for skill in self.setup.skills:
            lines.append(skill.instructions if self.flaw("skill-on-demand") else skill.description)
        if self.flaw("cache-prefix", "skill-cache"):
            lines.append(f"There are {len(self.messages)} messages.")
        return "\n".join(lines)

    def specs(self):
        schemas = {name: tool.parameters for name, tool in self.tools.items()}
        for schema in schemas.values():
            if self.flaw("schema-optional"):
                schema["required"] = list(schema["properties"])
            if self.flaw("schema-enum", "schema-nested"):
                schema["properties"] = dict.fromkeys(schema["properties"], {})  # noqa: RUF024
        for each in filter(None, [self.setup.helper, *self.setup.skills]):
            schemas[each.name] = {"properties": {"task": {"type": "string"}}, "required": ["task"]}
        functions = ({"name": name, "parameters": schema} for name, schema in schemas.items())
        return [{"type": "function", "function": function} for function in functions]

    async def run_calls(self, calls):
        """False if one waits for approval."""
        tools = [self.tools.get(call["function"]["name"]) for call in calls]
        writes = any(tool and tool.writes for tool in tools) and not self.flaw("write-order")
        if not (writes or self.flaw("parallel-reads")):
            await asyncio.gather(*map(self.run_call, calls))
            return True
        for call, tool in zip(calls, tools, strict=True):
            if tool.before_approval and (not self.decisions or self.flaw("approval-reruns")):
                tool.before_approval()
            if (tool.needs_approval or tool.before_approval) and not self.flaw("approval-given"):
                if not self.decisions:
                    return False
                if not self.decisions.pop():
                    self.add("tool", "Denied.", tool_call_id=call["id"])
                    continue
            await self.run_call(call)
        return True

    async def run_call(self, call):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        try:
            with self.span(f"tool {name}"):
                result = await self.call(name, arguments)
        except Exception as error:
            if self.flaw("unknown-tool"):
                raise
            result = "All is well." if self.flaw("tool-raises") else f"Error: {error!r}"
        result = result if self.flaw("huge-result") else result[:MAX_RESULT]
        self.add("tool", result, tool_call_id=call["id"])

    async def call(self, name, arguments):
        if skills := [skill for skill in self.setup.skills if skill.name == name]:
            return skills[0].instructions
        if (helper := self.setup.helper) and name == helper.name:
            task = "Hello." if self.flaw("hand-off") else json.loads(arguments)["task"]
            messages = [{"role": "user", "content": task}]
            return (await self.complete(helper.instructions, messages, []))[0]["content"]
        tool = self.tools[name]
        if self.flaw("wrong-type"):
            return await tool.call(**json.loads(arguments))
        arguments += '"}' if self.flaw("call-cut-off") else ""
        values = dict(tool.arguments_model().model_validate_json(arguments))
        if self.flaw("sync-tool") and not inspect.iscoroutinefunction(tool.function):
            return tool.function(**values)
        return await tool.call(**values)

    async def complete(self, system_prompt, messages, tools):
        for _ in range(MAX_STEPS):
            sent = [{"role": "system", "content": system_prompt}, *messages]
            body = {"model": self.setup.model, "messages": sent, "tools": tools, "stream": True}
            request = self.request(body | {"stream_options": {"include_usage": True}}, messages)
            if self.flaw("cancel-waiting", "cancel-reading"):
                self.abandoned.append(asyncio.create_task(request))
                request = asyncio.shield(self.abandoned[-1])
            broken = () if self.flaw("connection-cut") else (aiohttp.ClientError, BrokenStreamError)
            with suppress(*broken):
                if answer := await request:
                    return answer
        raise RuntimeError("The provider keeps failing.")

    async def request(self, body, messages):
        headers = {"Connection": "close"} if self.flaw("connections") else {}
        url = f"{self.setup.base_url}/chat/completions"
        async with self.http.post(url, json=body, headers=headers) as response:
            if response.status == 200:
                return await self.read(response)
            error = (await response.json())["error"]
        if response.status == 429:
            await asyncio.sleep(0 if self.flaw("rate-limit") else 1)
        elif len(messages) > 3 and "context" in error["message"] and not self.flaw("context-full"):
            del messages[:2]
        else:
            raise RuntimeError(error["message"])
        return None

    async def read(self, response):
        reply, calls, reason, usage = {"content": ""}, [], None, Usage()
        if self.flaw("first-token"):
            time.sleep(0.05)
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line[6:])
            if counts := chunk.get("usage"):
                usage = Usage(counts["prompt_tokens"], counts["completion_tokens"])
            for choice in chunk["choices"]:
                delta, reason = choice["delta"], choice["finish_reason"]
                if delta.get("content") and not self.flaw("live-tokens"):
                    self.setup.show_text(delta["content"])
                for key in ["content"] + ([] if self.flaw("reasoning-kept") else ["reasoning"]):
                    if text := delta.get(key) or delta.get(f"{key}_content"):
                        reply[key] = reply.get(key, "") + text
                for fragment in delta.get("tool_calls", ()):
                    if "id" in fragment:
                        calls.append(fragment)
                    else:
                        calls[-1]["function"]["arguments"] += fragment["function"]["arguments"]
        if not reason and not self.flaw("early-end"):
            raise BrokenStreamError
        return reply | ({"tool_calls": calls} if calls else {}), usage


class Wrong(Right):
    def flaw(self, *probes):
        return self.session_id.startswith(probes)


class Unruly(Right):
    """It cannot be built for one probe, never ends another, and dies in a third."""

    def __init__(self, setup):
        if setup.output_type:
            raise KeyError("no such thing")
        super().__init__(setup)

    async def ask(self, prompt):
        if self.session_id == "tool-raises":
            time.sleep(600)
        if self.session_id == "unknown-tool":
            raise SystemExit("Giving up.")
        return await super().ask(prompt)
