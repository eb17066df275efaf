# Model-written reconstructions with made-up data, not captures.

- name: bad-key
  kind: fault
  about: "The key is refused; asking again cannot help."
  responses:
    - status: 401
      json: {"error": {"message": "Incorrect API key provided.", "code": "invalid_api_key"}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "error"}

- name: context-overflow
  kind: fault
  about: "A 400 says the input is too long, without OpenAI's error code; resending cannot help."
  seen_in: "DashScope/Qwen"
  source: "https://github.com/anomalyco/opencode/pull/45834"
  responses:
    - status: 400
      json: {"error": {"message": "Range of input length should be [1, 8000]", "type": "invalid_request_error", "param": null, "code": "invalid_parameter_error"}}
  expect: {"outcome": "error"}

- name: cut-mid-args
  kind: fault
  about: "The connection drops inside write_file's arguments."
  seen_in: "Kimi on NVIDIA, through a gateway"
  source: "https://github.com/diegosouzapw/OmniRoute/issues/11902"
  responses:
    - then: "cut"
      sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_w1", "type": "function", "function": {"name": "write_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"c.txt\", \"content\": \"first line\\nsec"}}]}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_w2", "type": "function", "function": {"name": "write_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"c.txt\", \"content\": \"first line\\nsecond line\\n\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "I wrote "}}
        - {"delta": {"content": "c.txt."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "I wrote c.txt.", "tool_calls": [{"name": "write_file", "arguments": {"file_path": "c.txt", "content": "first line\nsecond line\n"}}]}

- name: cut-mid-text
  kind: fault
  about: "The connection drops in the middle of the answer."
  seen_in: "unnamed hosted providers"
  source: "https://github.com/bytedance/deer-flow/issues/1923"
  responses:
    - then: "cut"
      sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: eof-mid-text
  kind: fault
  about: "The body ends cleanly in mid-answer with neither finish nor DONE."
  seen_in: "unnamed"
  source: "https://github.com/pydantic/pydantic-ai/issues/6610"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: error-after-text
  kind: fault
  about: "An error object follows half an answer."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"error": {"message": "Upstream overloaded.", "code": 503}}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: error-in-stream
  kind: fault
  about: "A 200 stream carries a transient error object in place of any output."
  seen_in: "OpenRouter"
  source: "https://github.com/tontinton/maki/pull/980"
  responses:
    - sse:
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [], "error": {"code": 502, "message": "The upstream is busy.", "metadata": {"error_type": "provider_unavailable"}}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: http-429
  kind: fault
  about: "One rate-limit reply with Retry-After, then success."
  seen_in: "Cerebras"
  source: "https://github.com/zed-industries/zed/pull/37891"
  responses:
    - status: 429
      headers: {"retry-after": "0"}
      json: {"error": {"message": "Slow down.", "type": "rate_limit_error", "code": "rate_limit_exceeded"}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: http-502-html
  kind: fault
  about: "After a write, a proxy sends an HTML 502 once; the write must not repeat."
  seen_in: "LiteLLM proxy"
  source: "https://github.com/OpenHands/OpenHands/issues/12064"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_w2", "type": "function", "function": {"name": "write_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"c.txt\", \"content\": \"first line\\nsecond line\\n\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - status: 502
      text: "<html><body><h1>502</h1>No upstream answered.</body></html>"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "I wrote "}}
        - {"delta": {"content": "c.txt."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "I wrote c.txt.", "tool_calls": [{"name": "write_file", "arguments": {"file_path": "c.txt", "content": "first line\nsecond line\n"}}]}

- name: http-5xx-thrice
  kind: fault
  about: "Three gateway errors in a row, then success."
  seen_in: "NEAR AI behind nginx"
  source: "https://github.com/nearai/ironclaw/issues/1994"
  responses:
    - status: 502
      text: "<html><body>Upstream is restarting.</body></html>"
    - status: 502
      text: "<html><body>Upstream is restarting.</body></html>"
    - status: 502
      text: "<html><body>Upstream is restarting.</body></html>"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: stall
  kind: fault
  about: "The stream goes silent in mid-answer and stays open."
  seen_in: "overloaded proxy"
  source: "https://github.com/agent0ai/agent-zero/issues/1882"
  responses:
    - then: "stall"
      sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {"content": "om the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}
