# Model-written reconstructions with made-up data, not captures.

- name: call-signature
  kind: reasoning
  about: "A call carries a vendor field that must go back with it."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}, "extra_content": {"google": {"thought_signature": "c2ln"}}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: content-parts
  kind: reasoning
  about: "Content is a list of thinking and text parts rather than a string."
  seen_in: "Mistral Magistral, Databricks gpt-oss"
  source: "https://github.com/NousResearch/hermes-agent/pull/4748"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Greet them."}]}]}}
        - {"delta": {"content": [{"type": "text", "text": "Hello from "}]}}
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture."}

- name: reasoning-details
  kind: reasoning
  about: "Signed reasoning blocks must go back with the calls."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"reasoning": "I should read it.", "reasoning_details": [{"type": "reasoning.encrypted", "index": 0, "data": "c2ln"}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: reasoning-echo
  kind: reasoning
  about: "reasoning_content on a tool-calling turn must be sent back with that turn, or the next request gets a 400."
  seen_in: "DeepSeek thinking mode"
  source: "https://github.com/langchain-ai/langchain/issues/39370"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": null, "reasoning_content": "I should "}}
        - {"delta": {"content": null, "reasoning_content": "read it."}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}
