# Model-written reconstructions with made-up data, not captures.

- name: args-array
  kind: model-mistake
  about: "Arguments are JSON but not an object; the model corrects itself."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "[\"a.txt\"]"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c2", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: empty-reply
  kind: model-mistake
  about: "After a tool result the model stops with nothing at all, then answers when asked again."
  seen_in: "OpenRouter"
  source: "https://github.com/earendil-works/pi/issues/8462"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a2", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "\"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: invalid-json
  kind: model-mistake
  about: "Arguments are not JSON; the model corrects itself once told."
  seen_in: "various"
  source: "https://github.com/langchain-ai/langchain/issues/33504"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{file_path: a.txt}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a2", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "\"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: unknown-tool
  kind: model-mistake
  about: "The model calls a tool that does not exist, then corrects itself."
  seen_in: "Qwen3 on Ollama"
  source: "https://github.com/simonw/llm/issues/1104"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "open_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a2", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "\"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}
