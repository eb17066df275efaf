# Model-written reconstructions with made-up data, not captures.

- name: choices-empty-first
  kind: framing
  about: "The first chunk has blank metadata, no choices and only filter results."
  seen_in: "Azure"
  source: "https://github.com/pydantic/pydantic-ai/issues/797"
  responses:
    - sse:
        - {"id": "", "object": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {"hate": {"filtered": false, "severity": "safe"}}}]}
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: control-text
  kind: framing
  about: "A well-formed text stream."
  seen_in: "control"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: cut-after-done
  kind: framing
  about: "The connection drops, without ending the body, after the whole reply."
  responses:
    - then: "cut"
      sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: delta-null
  kind: framing
  about: "Filter annotation chunks have a choice whose delta is null."
  seen_in: "Azure (asynchronous filter)"
  source: "https://github.com/openai/openai-python/issues/1677"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"id": "", "object": "", "created": 0, "model": "", "choices": [{"index": 0, "delta": null, "finish_reason": null, "content_filter_results": {"hate": {"filtered": false, "severity": "safe"}}}]}
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - {"id": "", "object": "", "created": 0, "model": "", "choices": [{"index": 0, "delta": null, "finish_reason": null, "content_filter_results": {"hate": {"filtered": false, "severity": "safe"}}}]}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: done-missing
  kind: framing
  about: "The stream finishes properly but has no DONE marker."
  seen_in: "ik_llama.cpp"
  source: "https://github.com/ikawrakow/ik_llama.cpp/issues/467"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: emoji-split
  kind: framing
  about: "An emoji's two halves come in separate chunks."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - "data: {\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"content\": \"Hi \\ud83d\"}, \"finish_reason\": null}]}\n\n"
        - "data: {\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"content\": \"\\ude00\"}, \"finish_reason\": null}]}\n\n"
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hi 😀"}

- name: json-not-stream
  kind: framing
  about: "A stream request is answered with one ordinary JSON completion."
  seen_in: "lightweight proxies"
  source: "https://github.com/NousResearch/hermes-agent/issues/21522"
  responses:
    - json: {"id": "chatcmpl-fx1", "object": "chat.completion", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello from the fixture."}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}}
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: json-with-calls
  kind: framing
  about: "A stream request gets one JSON completion that holds a call."
  responses:
    - json: {"id": "chatcmpl-fx1", "object": "chat.completion", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "message": {"role": "assistant", "content": null, "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}, "finish_reason": "tool_calls"}]}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: open-after-done
  kind: framing
  about: "The connection stays open after the whole reply."
  responses:
    - then: "stall"
      sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: sse-comment-as-data
  kind: framing
  about: "A gateway wraps an upstream keep-alive comment in a data line."
  seen_in: "gateway in front of OpenRouter"
  source: "https://github.com/mnfst/llm-gateway/issues/2053"
  responses:
    - sse:
        - "data: : still working\n\n"
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: sse-comments
  kind: framing
  about: "Comment lines keep the stream alive before and between chunks."
  seen_in: "llama.cpp, OpenRouter"
  source: "https://github.com/mistralai/mistral-vibe/pull/794"
  responses:
    - sse:
        - ": still working\n\n"
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - ":\n\n"
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: sse-cr-only
  kind: framing
  about: "Lines end in a bare carriage return."
  responses:
    - sse:
        - "data: {\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"role\": \"assistant\", \"content\": \"Hello from the fixture.\"}, \"finish_reason\": null}]}\r\r"
        - "data: {\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {}, \"finish_reason\": \"stop\"}]}\r\r"
        - "data: [DONE]\r\r"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: sse-crlf-nospace
  kind: framing
  about: "Lines have no space after the data colon and end in CRLF."
  seen_in: "proxies; CRLF per Continuum-AI-Corp/OrcaRouter-Lite#98 (Azure)"
  source: "https://github.com/dataelement/Clawith/pull/106"
  responses:
    - sse:
        - "data:{\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"role\": \"assistant\", \"content\": \"\"}, \"finish_reason\": null}]}\r\n\r\n"
        - "data:{\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"content\": \"Hello from \"}, \"finish_reason\": null}]}\r\n\r\n"
        - "data:{\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"content\": \"the fixture.\"}, \"finish_reason\": null}]}\r\n\r\n"
        - "data:{\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {}, \"finish_reason\": \"stop\"}]}\r\n\r\n"
        - "data:[DONE]\r\n\r\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: sse-last-unclosed
  kind: framing
  about: "The last event has no blank line after it."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - "data: {\"id\": \"chatcmpl-fx1\", \"object\": \"chat.completion.chunk\", \"created\": 1767225600, \"model\": \"fixture-model\", \"choices\": [{\"index\": 0, \"delta\": {\"content\": \"the fixture.\"}, \"finish_reason\": \"stop\"}]}"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: sse-ping-events
  kind: framing
  about: "Keep-alives come as ping events and as empty data."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - "event: ping\ndata: {\"type\": \"ping\"}\n\n"
        - {"delta": {"content": "Hello from "}}
        - "data:\n\n"
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}
