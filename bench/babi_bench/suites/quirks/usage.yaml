# Model-written reconstructions with made-up data, not captures.

- name: usage-cumulative
  kind: usage
  about: "Every chunk carries the running usage total."
  seen_in: "LiteLLM, vLLM/SGLang continuous usage"
  source: "https://github.com/pydantic/pydantic-ai/issues/5260"
  responses:
    - sse:
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": null}], "usage": {"prompt_tokens": 40, "completion_tokens": 0, "total_tokens": 40}}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "delta": {"content": "Hello from "}, "finish_reason": null}], "usage": {"prompt_tokens": 40, "completion_tokens": 3, "total_tokens": 43}}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "delta": {"content": "the fixture."}, "finish_reason": null}], "usage": {"prompt_tokens": 40, "completion_tokens": 6, "total_tokens": 46}}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 40, "completion_tokens": 6, "total_tokens": 46}}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture.", "usage": {"input_tokens": 40, "output_tokens": 6}}

- name: usage-null-counts
  kind: usage
  about: "A last usage chunk has null counts."
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from the fixture."}}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 40, "completion_tokens": 6, "total_tokens": 46}}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [], "usage": {"prompt_tokens": null, "completion_tokens": null, "total_tokens": null}}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture.", "usage": {"input_tokens": 40, "output_tokens": 6}}

- name: usage-trailing
  kind: usage
  about: "Usage comes after the finish in a chunk with no choices."
  seen_in: "OpenAI-style include_usage"
  source: "https://github.com/ogx-ai/ogx/pull/6541"
  responses:
    - sse:
        - {"delta": {"role": "assistant", "content": ""}}
        - {"delta": {"content": "Hello from "}}
        - {"delta": {"content": "the fixture."}}
        - {"delta": {}, "finish_reason": "stop"}
        - {"id": "chatcmpl-fx1", "object": "chat.completion.chunk", "created": 1767225600, "model": "fixture-model", "choices": [], "usage": {"prompt_tokens": 40, "completion_tokens": 6, "total_tokens": 46}}
        - "data: [DONE]\n\n"
  expect: {"outcome": "answer", "text": "Hello from the fixture.", "usage": {"input_tokens": 40, "output_tokens": 6}}
