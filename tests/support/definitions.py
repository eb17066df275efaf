"""Writes skills and named agents, and reads what a request told the model."""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def define(path, body="Do it well.", description="Helps.", **fields):
    lines = [f"{key}: {value}" for key, value in {"description": description, **fields}.items()]
    return write(path, "\n".join(["---", *lines, "---", body, ""]))


def system_prompt(request):
    return request["messages"][0]["content"]


def offered(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


def answering(*answers):
    """An approver that gives these answers in turn; the last repeats."""
    queue = list(answers)

    async def approver(_request):
        return queue.pop(0) if len(queue) > 1 else queue[0]

    return approver
