"""A small agent as an outside program. Its one tool reads a file, and it always exits with 0."""

import json
import os
import sys
import urllib.request
from pathlib import Path

messages = [{"role": "user", "content": sys.argv[1]}]
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
try:
    while True:
        body = json.dumps({"messages": messages, "stream": True, "max_completion_tokens": 7})
        lines = urllib.request.urlopen(url, body.encode())
        chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        if not (calls := [call for delta in deltas for call in delta.get("tool_calls", ())]):
            print("".join(delta.get("content", "") for delta in deltas))
            break
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            text = Path(json.loads(call["function"]["arguments"])["file_path"]).read_text()
            print(text, file=sys.stderr)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
except Exception as error:
    print("Sorry:", error)
