"""One reply as each protocol streams it, written from the SDKs' types and not by our writers."""

import json


def sse(*events):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


REASONING_ITEM = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Two cities."}],
    "encrypted_content": "gAAAA-complete",
}
_MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Let me look.", "annotations": []}],
}
_CALL = {"type": "function_call", "name": "w", "status": "completed"}
_FIRST = _CALL | {"id": "fc_1", "call_id": "c1", "arguments": '{"city": "Oslo"}'}
_SECOND = _CALL | {"id": "fc_2", "call_id": "c2", "arguments": "{}"}
RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1,
    "model": "gpt-6-sol",
    "status": "completed",
    "error": None,
    "incomplete_details": None,
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "output": [REASONING_ITEM, _MESSAGE, _FIRST, _SECOND],
    "usage": {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 20},
        "total_tokens": 1050,
    },
}


def _item(stage, index, item):
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}


def _delta(kind, index, delta, **fields):
    place = {"output_index": index, "item_id": RESPONSE["output"][index]["id"]}
    return {"type": f"response.{kind}.delta", "delta": delta, **place, **fields}


_BEGUN = RESPONSE | {"status": "in_progress", "output": [], "usage": None}
RESPONSES_EVENTS = [
    event | {"sequence_number": number}
    for number, event in enumerate(
        [
            {"type": "response.created", "response": _BEGUN},
            _item("added", 0, REASONING_ITEM | {"summary": [], "encrypted_content": "gAAAA"}),
            _delta("reasoning_summary_text", 0, "Two ", summary_index=0),
            _delta("reasoning_summary_text", 0, "cities.", summary_index=0),
            _item("done", 0, REASONING_ITEM),
            _item("added", 1, _MESSAGE | {"status": "in_progress", "content": []}),
            _delta("output_text", 1, "Let me ", content_index=0, logprobs=[], obfuscation="x"),
            _delta("output_text", 1, "look.", content_index=0, logprobs=[]),
            _item("done", 1, _MESSAGE),
            _item("added", 2, _FIRST | {"status": "in_progress", "arguments": ""}),
            _delta("function_call_arguments", 2, '{"city": '),
            _item("added", 3, _SECOND | {"status": "in_progress", "arguments": ""}),
            _delta("function_call_arguments", 3, "{}"),
            _delta("function_call_arguments", 2, '"Oslo"}'),
            _item("done", 2, _FIRST),
            _item("done", 3, _SECOND),
            {"type": "response.completed", "response": RESPONSE},
        ]
    )
]


def block(index, content, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": content},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def message_start(**usage):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-opus-5-6"}
    message = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    return {"type": "message_start", "message": message}


def message_end(reason, **usage):
    counts = {"output_tokens": 50, "input_tokens": None} | usage
    return [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": counts},
        {"type": "message_stop"},
    ]


_THINKING = {"type": "thinking", "thinking": "", "signature": ""}
_TEXT = {"type": "text", "text": ""}
_USE = {"type": "tool_use", "name": "w", "input": {}}
MESSAGES_EVENTS = [
    message_start(input_tokens=100, cache_read_input_tokens=700, cache_creation_input_tokens=200),
    {"type": "ping"},
    *block(
        0,
        _THINKING,
        {"type": "thinking_delta", "thinking": "Two "},
        {"type": "thinking_delta", "thinking": "cities."},
        {"type": "signature_delta", "signature": "c2ln"},
    ),
    *block(1, _TEXT, {"type": "text_delta", "text": "Let me "}),
    *block(2, {"type": "redacted_thinking", "data": "b3BhcXVl"}),
    *block(
        3,
        _USE | {"id": "c1"},
        *({"type": "input_json_delta", "partial_json": p} for p in ("", '{"city": ', '"Oslo"}')),
    ),
    *block(4, _THINKING, {"type": "signature_delta", "signature": "ZW1wdHk="}),
    *block(5, _TEXT, {"type": "text_delta", "text": "look."}),
    *block(6, _USE | {"id": "c2"}, {"type": "input_json_delta", "partial_json": ""}),
    *message_end("tool_use", output_tokens_details={"thinking_tokens": 20}),
]


def _frame(number, reason="null", **message):
    choice = {"message": {"role": "assistant", "content": []} | message, "finish_reason": reason}
    usage = {
        "input_tokens": 1000,
        "output_tokens": 10 * number,
        "total_tokens": 1000 + 10 * number,
        "prompt_tokens_details": {"cached_tokens": 700, "cache_creation_input_tokens": 200},
        "output_tokens_details": {"reasoning_tokens": 20},
    }
    data = json.dumps({"output": {"choices": [choice]}, "usage": usage, "request_id": "r"})
    return f"id:{number}\nevent:result\n:HTTP_STATUS/200\ndata:{data}\n\n".encode()


def _fragment(index, call_id, **function):
    return {"index": index, "id": call_id, "type": "function", "function": function}


DASHSCOPE_STREAM = b"".join(
    [
        _frame(1, reasoning_content="Two cities."),
        _frame(2, content=[{"text": "Let me look."}], reasoning_content=""),
        _frame(3, tool_calls=[_fragment(0, "c1", name="w", arguments='{"city": ')]),
        _frame(4, tool_calls=[_fragment(0, "", arguments='"Oslo"}')]),
        _frame(5, "tool_calls", tool_calls=[_fragment(1, "c2", name="w", arguments="{}")]),
    ]
)
