# Model-written reconstructions with made-up data, not captures.

- name: args-cumulative
  kind: tool-call-delta
  about: "Each fragment holds all the arguments so far."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"fil"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: args-double-encoded
  kind: tool-call-delta
  about: "Arguments are JSON-encoded twice."
  seen_in: "vLLM (Hermes parser)"
  source: "https://github.com/vllm-project/vllm/pull/25729"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "\"{\\\"file_path\\\": \\\"a.txt\\\"}\""}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: args-empty
  kind: tool-call-delta
  about: "A call to a tool without parameters has the empty string as arguments."
  seen_in: "OpenRouter (Claude)"
  source: "https://github.com/simonw/llm/pull/1164"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "list_skills", "arguments": ""}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "One skil"}}
        - {"delta": {"content": "l is installed."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "One skill is installed.", "tool_calls": [{"name": "list_skills", "arguments": {}}]}

- name: args-null
  kind: tool-call-delta
  about: "A call to a tool without parameters has null arguments."
  seen_in: "DeepInfra (null), Venice (omitted)"
  source: "https://github.com/open-webui/open-webui/issues/27195"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "list_skills", "arguments": null}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "One skil"}}
        - {"delta": {"content": "l is installed."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "One skill is installed.", "tool_calls": [{"name": "list_skills", "arguments": {}}]}

- name: args-object
  kind: tool-call-delta
  about: "Arguments are an object rather than its text."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": {"file_path": "a.txt"}}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: args-placeholder
  kind: tool-call-delta
  about: "An empty object comes before the real arguments."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: call-repeated
  kind: tool-call-delta
  about: "The last chunk repeats the whole call."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_pa"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "th\": \"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: control-tools
  kind: tool-call-delta
  about: "Two well-formed parallel reads, a write, then an answer."
  seen_in: "control"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "\"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "id": "call_b1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "function": {"arguments": "{\"file_path\": \"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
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
  expect: {"outcome": "answer", "text": "I wrote c.txt.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}, {"name": "write_file", "arguments": {"file_path": "c.txt", "content": "first line\nsecond line\n"}}]}

- name: empty-id-later
  kind: tool-call-delta
  about: "Continuation deltas carry empty strings for id and name, and the last one has null name and arguments."
  seen_in: "DashScope/Qwen"
  source: "https://github.com/symfony/ai/pull/2220"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "", "type": "function", "function": {"name": "", "arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "", "type": "function", "function": {"name": "", "arguments": "\"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "", "type": "function", "function": {"name": null, "arguments": null}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: function-null
  kind: tool-call-delta
  about: "One tool-call delta in the middle of a call has function set to null."
  seen_in: "unnamed (the report has no wire capture)"
  source: "https://github.com/endolith/open-interpreter/issues/254"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": null}]}}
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

- name: id-and-index-missing
  kind: tool-call-delta
  about: "Two calls have neither id nor index."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"function": {"name": "read_file", "arguments": "{\"file_path\": \"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}]}

- name: id-changing
  kind: tool-call-delta
  about: "Each fragment of one call has a new id."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_pa"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c2", "type": "function", "function": {"arguments": "th\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: id-empty
  kind: tool-call-delta
  about: "The call's id is the empty string."
  seen_in: "Gemini-compat"
  source: "https://github.com/vercel/ai/issues/7834"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: id-late
  kind: tool-call-delta
  about: "The id and the name come after the first arguments."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_pa"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "th\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: id-missing
  kind: tool-call-delta
  about: "A streamed call never gets an id."
  seen_in: "vLLM"
  source: "https://github.com/vllm-project/vllm/issues/18412"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: id-number
  kind: tool-call-delta
  about: "The id is a number and the index a string."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": "0", "id": 7, "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: id-reused
  kind: tool-call-delta
  about: "The next turn's call reuses the id of the previous turn's call."
  seen_in: "unnamed gateway issuing name:position ids"
  source: "https://github.com/QwenLM/qwen-code/issues/8382"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "read_file:0", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "read_file:0", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "They hol"}}
        - {"delta": {"content": "d alpha and beta."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "They hold alpha and beta.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}]}

- name: id-shared
  kind: tool-call-delta
  about: "Two parallel calls have the same id."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}]}

- name: index-all-zero
  kind: tool-call-delta
  about: "Two parallel calls with different ids both use index 0."
  seen_in: "Ollama"
  source: "https://github.com/ollama/ollama/issues/15457"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_b1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "They hol"}}
        - {"delta": {"content": "d alpha and beta."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "They hold alpha and beta.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}]}

- name: index-from-one
  kind: tool-call-delta
  about: "The only call is numbered 1 because a text block came before it."
  seen_in: "Claude behind Bedrock gateway or CLIProxyAPI"
  source: "https://github.com/aws-samples/bedrock-access-gateway/issues/134"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Looking."}}
        - {"delta": {"tool_calls": [{"index": 1, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "function": {"arguments": "\"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: index-missing
  kind: tool-call-delta
  about: "Two whole calls arrive in separate chunks with no index."
  seen_in: "Gemini-compat"
  source: "https://github.com/THU-MAIC/OpenMAIC/issues/1556"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"id": "call_b1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "They hol"}}
        - {"delta": {"content": "d alpha and beta."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "They hold alpha and beta.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}]}

- name: index-rising
  kind: tool-call-delta
  about: "The index goes up with each fragment of one call."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_pa"}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "function": {"arguments": "th\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: interleaved
  kind: tool-call-delta
  about: "Argument fragments of two correctly indexed calls alternate."
  seen_in: "unnamed OpenAI-compatible server"
  source: "https://github.com/QwenLM/Qwen-Agent/pull/943"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "id": "call_b1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "function": {"arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "\"a.txt\"}"}}]}}
        - {"delta": {"tool_calls": [{"index": 1, "function": {"arguments": "\"b.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "They hol"}}
        - {"delta": {"content": "d alpha and beta."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "They hold alpha and beta.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}, {"name": "read_file", "arguments": {"file_path": "b.txt"}}]}

- name: name-in-pieces
  kind: tool-call-delta
  about: "The name arrives in two pieces."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "read_"}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "function": {"name": "file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Read."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Read.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: name-repeated
  kind: tool-call-delta
  about: "Every delta of a call repeats the whole id and name."
  seen_in: "MiniMax on NVIDIA NIM"
  source: "https://github.com/AstrBotDevs/AstrBot/pull/7735"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "\"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: null-fields-later
  kind: tool-call-delta
  about: "Continuation deltas spell out id, type and name as null."
  seen_in: "opencode Zen gateway (DeepSeek), SGLang"
  source: "https://github.com/anomalyco/opencode/issues/43328"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": ""}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": null, "type": null, "function": {"name": null, "arguments": "{\"file_path\": "}}]}}
        - {"delta": {"tool_calls": [{"index": 0, "id": null, "type": null, "function": {"name": null, "arguments": "\"a.txt\"}"}}]}}
        - {"delta": {}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}

- name: role-repeated
  kind: tool-call-delta
  about: "Every delta repeats the assistant role, here on a tool-calling turn."
  seen_in: "Ollama (visible in the report's capture; the report is about finish_reason)"
  source: "https://github.com/ollama/ollama/issues/4357"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": "Looking."}}
        - {"delta": {"role": "assistant", "content": "", "tool_calls": [{"index": 0, "id": "call_a1", "type": "function", "function": {"name": "read_file", "arguments": "{\"file_path\": \"a.txt\"}"}}]}}
        - {"delta": {"role": "assistant", "content": ""}, "finish_reason": "tool_calls"}
        - "data: [DONE]\n\n"
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "a.txt ho"}}
        - {"delta": {"content": "lds alpha."}}
        - {"delta": {}, "finish_reason": "stop"}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "a.txt holds alpha.", "tool_calls": [{"name": "read_file", "arguments": {"file_path": "a.txt"}}]}
