# Model-written reconstructions with made-up data, not captures.

- name: finish-error
  kind: finish
  about: "The finish reason is an error, after half an answer."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {}, "finish_reason": "error"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: finish-filtered
  kind: finish
  about: "A content filter ends the answer half way."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}}
        - {"delta": {}, "finish_reason": "content_filter"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "error"}

- name: finish-never
  kind: finish
  about: "A complete reply has usage and DONE but never a finish_reason, so it must be accepted."
  seen_in: "Ollama (described in the thread)"
  source: "https://github.com/pydantic/pydantic-ai/issues/6610"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"delta": {"content": "the fixture."}}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [], "usage": {"prompt_tokens": 40, "completion_tokens": 6, "total_tokens": 46}}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: finish-null-text
  kind: finish
  about: "The finish reason is the text \"null\", and then the body ends."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello fr"}, "finish_reason": "null"}
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: length-mid-args
  kind: finish
  about: "The token limit ends the reply inside write_file's content; the next reply is whole."
  seen_in: "any (reported against LangChain.js)"
  source: "https://github.com/langchain-ai/langchainjs/pull/11471"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_w1", "type": "function", "function": {"name": "write_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"c.txt\", \"content\": \"first line\\nsec"}}]}}
        - {"delta": {}, "finish_reason": "length"}
        - "data: [DONE]\n\n"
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

- name: length-mid-text
  kind: finish
  about: "The token limit ends a text answer, which must not be passed off as complete."
  seen_in: "GLM and other reasoning models"
  source: "https://github.com/huggingface/chat-ui/pull/2385"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"delta": {}, "finish_reason": "length"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "error"}

- name: stop-mid-args
  kind: finish
  about: "Arguments are cut off inside write_file's content but the finish says stop."
  seen_in: "DashScope/Qwen"
  source: "https://github.com/QwenLM/qwen-code/pull/2021"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_w1", "type": "function", "function": {"name": "write_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"c.txt\", \"content\": \"first line\\nsec"}}]}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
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

- name: stop-with-tools
  kind: finish
  about: "A reply holding a tool call finishes with stop."
  seen_in: "Ollama through LiteLLM, Gemini-compat"
  source: "https://github.com/BerriAI/litellm/pull/37792"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}
