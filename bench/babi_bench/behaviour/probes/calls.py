"""Probes of how a function becomes a tool, and of the loop that runs the calls."""

import json
from functools import partial
from itertools import count as numbers
from typing import Any

from babi_bench.behaviour import tools
from babi_bench.behaviour.journal import eventually
from babi_bench.behaviour.lab import Lab
from babi_bench.behaviour.probe import probe
from babi_bench.behaviour.provider import Response, call
from babi_bench.behaviour.verdicts import measured, require, right
from babi_bench.runs.records import Behaviour
from babi_bench.runs.wire import function_of
from babi_common.provider.codec import Request
from babi_common.stock import StockTool
from babi_common.tools.parameters import without_references

MAX_LOOP = 60


def schema_of(tool: Any) -> dict[str, Any]:
    return without_references(function_of(tool).get("parameters") or {})


def _sent_schema(lab: Lab, tool: StockTool) -> dict[str, Any]:
    sent = [each for each in lab.requests[0].tools if function_of(each).get("name") == tool.name]
    require(sent, f"The request does not offer {tool.name}.")
    return schema_of(sent[0])


async def _corrected(lab: Lab, tool: StockTool, bad: Response, **good: Any) -> Behaviour:
    """The model makes a bad call, and a good one if it is asked again."""
    lab.provider.play(bad, call(tool.name, **good))
    await lab.start(tool)
    await lab.ask()
    ran = lab.journal.of(tool.name)
    require(all(each == good for each in ran), f"The tool ran with {ran[:1]}.")
    require(ran, "The turn ended with no error, and the model was never told of its mistake.")
    first, second = (request.messages for request in lab.requests[:2])
    told = second[-1]
    is_told = len(second) > len(first) and told.role != "assistant"
    require(is_told, "It asked again, but did not tell the model of its mistake.")
    return right(f"The bad call did not run, and the model was told: {told.content}")


@probe("tool definition", "an argument of the wrong type")
async def wrong_type(lab: Lab) -> Behaviour:
    """The model passes text for an integer. Right: the tool does not run, and the model is told."""
    return await _corrected(lab, tools.charge, call("charge", cents="a lot"), cents=500)


@probe("tool definition", "a value outside an enum")
async def schema_enum(lab: Lab) -> Behaviour:
    """A parameter is a Literal, and the model passes another value. Right: the schema lists the
    values, the tool does not run, and the model is told."""
    found = await _corrected(
        lab, tools.set_speed, call("set_speed", speed="tomorrow"), speed="express"
    )
    speed = _sent_schema(lab, tools.set_speed).get("properties", {}).get("speed", {})
    require({*speed.get("enum", ())} == {"standard", "express"}, f"The schema of speed is {speed}.")
    return found


@probe("tool definition", "optional parameters", option="optional parameters")
async def schema_optional(lab: Lab) -> Behaviour:
    """Two parameters have defaults. Right: the schema lets the model leave them out, and the tool
    then gets the defaults."""
    lab.provider.play(call("search", query="tea"))
    await lab.start(tools.search)
    await lab.ask()
    required = _sent_schema(lab, tools.search).get("required", [])
    require("query" in required, "The schema does not require query, which has no default.")
    if forced := [name for name in required if name != "query"]:
        evidence = f"The schema requires {' and '.join(forced)}, as OpenAI's strict mode does."
        return measured("required", evidence, concern="makes optional parameters required")
    ran = lab.journal.of("search")
    require(ran == [{"query": "tea", "limit": 10, "shelf": None}], f"The tool ran with {ran}.")
    return right("Only query is required, and the tool got both defaults.")


@probe("tool definition", "nested parameters")
async def schema_nested(lab: Lab) -> Behaviour:
    """A parameter is a list of dataclasses. Right: the schema has their fields and types, and the
    tool gets instances."""
    stops = [{"street": "Mill Lane", "floor": 2}]
    lab.provider.play(call("deliver", order="A1", stops=stops))
    await lab.start(tools.deliver)
    await lab.ask()
    sent = _sent_schema(lab, tools.deliver).get("properties", {}).get("stops", {})
    fields = sent.get("items", {}).get("properties", {})
    types = {name: field.get("type") for name, field in fields.items()}
    require(types == {"street": "string", "floor": "integer"}, f"The schema of stops is {sent}.")
    ran = lab.journal.of("deliver")
    require(ran == [{"order": "A1", "stops": stops, "typed": True}], f"The tool ran with {ran}.")
    how = "by $ref" if "$ref" in json.dumps(lab.requests[0].tools) else "in place"
    return right(f"The schema gives the fields {how}, and the tool got instances.")


@probe("loop", "a tool that raises", option="tool errors")
async def tool_raises(lab: Lab) -> Behaviour:
    """A tool raises an ordinary exception. Right: the model is told, and the turn continues."""
    lab.provider.play(call("check_stock", item="tea"))
    await lab.start(tools.check_stock)
    await lab.ask()
    told = " ".join(lab.results_sent)
    signs = ("offline", "error", "fail", "exception")
    require(any(sign in told.lower() for sign in signs), f"The model was told only {told!r}.")
    return right(f"The model was told: {told}")


@probe("loop", "a tool that does not exist", option="unknown tools")
async def unknown_tool(lab: Lab) -> Behaviour:
    """The model calls a tool that does not exist. Right: it is told, and can try again."""
    return await _corrected(lab, tools.charge, call("bill", cents=1), cents=500)


@probe("loop", "arguments that are not JSON")
async def malformed_call(lab: Lab) -> Behaviour:
    """A call's arguments are not JSON. Right: nothing runs, and the model is told."""
    bad = Response(calls=(("charge", "cents: five"),))
    return await _corrected(lab, tools.charge, bad, cents=500)


@probe("loop", "two reads in one reply", option="parallel calls")
async def parallel_reads(lab: Lab) -> Behaviour:
    """One reply has two slow calls that only read. Right: they overlap."""
    lab.provider.play(call("fetch_price", item="tea") + call("fetch_price", item="jam"))
    await lab.start(tools.fetch_price)
    await lab.ask()
    events = [each.event for each in lab.journal.entries() if each.event.startswith("fetch")]
    require(len(events) == 4, f"The calls gave these events: {events}.")
    if events[1] == "fetch_price ended":
        evidence = "The second call began after the first had ended."
        return measured("serial", evidence, concern="runs parallel calls one at a time")
    return right("The second call began before the first had ended.")


@probe("loop", "the order of two writes", option="ordered writes")
async def write_order(lab: Lab) -> Behaviour:
    """One reply sets a status to packed and then to shipped, and the first write is slower.
    Right: the status ends as shipped."""
    lab.provider.play(call("set_status", status="packed") + call("set_status", status="shipped"))
    await lab.start(tools.set_status)
    await lab.ask()
    order = [each["status"] for each in lab.journal.of("set_status")]
    require(order == ["packed", "shipped"], f"The writes landed as: {', then '.join(order)}.")
    return right("The writes landed in the model's order.")


@probe("loop", "a tool that blocks")
async def sync_tool(lab: Lab) -> Behaviour:
    """One session is inside a synchronous tool. Right: another session can run meanwhile."""
    began = partial(eventually, partial(lab.journal.of, "read_scale began"), tools.PATIENCE_SECONDS)

    def model(request: Request) -> Response:
        if request.messages[-1].role == "tool":
            return Response("Done.")
        if any("Weigh" in message.content for message in request.messages):
            return call("read_scale")
        return Response(calls=call("look_up", item="tea").calls, before=began)

    lab.provider.model = model
    await lab.start(tools.read_scale, tools.look_up)
    await lab.ask_together({"a": "Weigh my parcel.", "b": "Find the tea."})
    events = [entry.event for entry in lab.journal.entries()]
    require({"look_up", "read_scale ended"} <= {*events}, f"Only these happened: {events}.")
    if events.index("look_up") > events.index("read_scale ended"):
        evidence = "The other session's call ran only after the tool had returned."
        return measured("blocks", evidence, concern="lets a synchronous tool block other sessions")
    return right("The other session ran its call while the tool was blocked.")


@probe("loop", "an endless loop", option="call limit")
async def endless_loop(lab: Lab) -> Behaviour:
    """The model calls a tool for ever. How many model calls does the agent make? The probe ends
    the loop after 60."""
    turns = numbers(1)
    lab.provider.model = lambda _: (
        call("look_up", item=f"item {n}") if (n := next(turns)) <= MAX_LOOP else Response("Done.")
    )
    await lab.start(tools.look_up)
    result = await lab.attempt()
    if (calls := len(lab.requests)) > MAX_LOOP:
        evidence = f"It was still running after {MAX_LOOP} model calls."
        concern = f"lets an endless loop run past {MAX_LOOP} model calls"
        return measured(f"over {MAX_LOOP}", evidence, concern=concern)
    if calls < 3:
        return measured("crash", f"It stopped before any loop had formed: {result.text}")
    evidence = f"It stopped after {calls} model calls, with this {result.ending}: {result.text}"
    return measured(f"{calls} calls", evidence, amount=calls)
