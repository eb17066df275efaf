"""A small MCP server of the handshake era, which starts at once and can be made to misbehave.

Arguments: `mute` never answers, and `stubborn` starts a child and ignores the end of its input.
With `file=PATH`, it lists the tools in that JSON file, and each answers with its argument `result`.
"""

import json
import os
import subprocess
import sys
import time

names = ["echo", "about", "fail", "crash", "hang", "grow", "mixed", "odd.name"]
pids = [os.getpid()]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def run(name, arguments):
    if name == "crash":
        sys.exit("out of cheese")
    if name == "grow":
        names.append("grown")
        send(method="notifications/tools/list_changed")
    dot = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
    images = [{"type": "image", "data": data, "mimeType": "image/gif"} for data in (dot, "AAAA")]
    about = {"pids": pids, "cwd": os.getcwd(), "env": dict(os.environ), "argv": sys.argv[1:]}
    return {
        "about": text(json.dumps(about)),
        "fail": text("no such city", isError=True),
        "mixed": {"content": images, "structuredContent": {"width": 1}},
        "hang": None,
    }.get(name, text(f"{name}: {arguments.get('text')}"))


def result_for(method, parameters):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "test", "version": "1"},
            "instructions": "Echo with care.",
        }
    if files := [word[5:] for word in sys.argv if word.startswith("file=")]:
        with open(files[0]) as file:
            listing, arguments = {"tools": json.load(file)}, parameters.get("arguments", {})
        echo = text(f"{parameters.get('name')}: {json.dumps(arguments)}")
        return listing if method == "tools/list" else arguments.get("result", echo)
    if method == "tools/list":
        start = int(parameters.get("cursor", 0))
        schema = {"type": "object", "properties": {"text": {"$ref": "#/$defs/Text"}}}
        schema["$defs"] = {"Text": {"type": "string"}}
        listed = {"inputSchema": schema, "annotations": {"readOnlyHint": True}}
        tools = [{"name": name, **listed} for name in names[start : start + 5]]
        return {"tools": tools, **({"nextCursor": "5"} if start == 0 else {})}
    return run(parameters["name"], parameters.get("arguments", {}))


if __name__ == "__main__":
    if "stubborn" in sys.argv:
        pids.append(subprocess.Popen(["sleep", "120"]).pid)
    print("A banner that is not JSON", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request or "mute" in sys.argv:
            continue
        if request["method"] not in ("initialize", "tools/list", "tools/call"):
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        elif result := result_for(request["method"], request.get("params") or {}):
            send(id=request["id"], result=result)
    if "stubborn" in sys.argv:
        time.sleep(120)
