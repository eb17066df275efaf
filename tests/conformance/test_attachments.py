"""Images and documents, from a prompt, a tool or a client to the model."""

import base64
import io
import json
from itertools import pairwise

import pytest
from PIL import Image

from babi_common import Attachment
from babi_common.attachments import documents, read_attachment
from babi_common.errors import InputError
from babi_common.events import Retry
from babi_common.settings import Keys
from tests.support.agent import babi
from tests.support.gateway import gateway_for
from tests.support.media import docx, pdf, picture
from tests.support.provider import Failure, call

RED = Attachment("图.png", picture())


def images_in(body):
    return json.dumps(body).count("iVBORw0KGgo")


async def test_images_reach_the_model_and_stay_in_the_session(agent, provider, workspace):
    (workspace / "shot").write_bytes(picture((5, 5)))
    provider.play([call("read_file", file_path="shot"), call("glob_files", pattern="*")], "Done.")
    events = await agent.turn(session_id="s", attachments=[RED])
    assert (events[0].prompt, events.outcome.text) == ("Go.", "Done.")
    assert [result.display for result in events.results if result.name == "read_file"] == [
        {"image": "shot"}
    ]
    await agent.turn(session_id="s")
    assert list(map(images_in, provider.bodies)) == [1, 2, 2]


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(400, "unknown variant `image_url`, expected `text`"),
        Failure(404, "No endpoints found that support image input"),
        Failure(500, "image input is not supported - hint: provide the mmproj"),
        Failure(400, "Param Incorrect"),
    ],
)
async def test_a_refused_image_does_not_spoil_the_session(agent, provider, workspace, refusal):
    def text_only(body):
        if images_in(body):
            return refusal
        return (
            "Done." if body["messages"][-1]["role"] == "tool" else call("read_file", file_path="a")
        )

    (workspace / "a").write_bytes(RED.data)
    provider.play(text_only)
    for _ in range(2):
        error = (await agent.turn(session_id="s", attachments=[RED])).outcome
        assert "Pick a model that takes images" in error.message
    events = await agent.turn(session_id="s")
    assert events.outcome.text == "Done."
    assert ["left out" in retry.reason for retry in events.of(Retry)] == [True, True]
    assert "not shown the image" in provider.requests[-1]["messages"][-1]["content"]

    provider.play("I see.")
    await agent.turn(session_id="s")
    assert images_in(provider.bodies[-1]) == 3


async def test_a_results_image_where_roles_must_alternate(agent, provider, workspace):
    def strict(body):
        if ("tool", "user") in pairwise(message["role"] for message in body["messages"]):
            return Failure(400, "Unexpected role 'user' after role 'tool'")
        return "Done."

    (workspace / "a").write_bytes(RED.data)
    provider.play([call("read_file", file_path="a"), call("read_file", file_path="a")], strict)
    assert (await agent.turn()).outcome.text == "Done."
    assert images_in(provider.bodies[-1]) == 2


async def test_images_count_in_the_budget(native_agent, provider, workspace):
    (workspace / "a").write_bytes(RED.data)
    many = [call("read_file", file_path="a") for _ in range(9)]
    provider.play(*(call("read_file", file_path="a") for _ in range(9)), many, "Done.")
    events = await native_agent.turn(settings={"context_tokens": 10_000, "history": "window"})
    assert events.outcome.text == "Done."
    assert 1 < max(map(images_in, provider.bodies)) < 6
    assert "left out to fit" in provider.requests[-1]["messages"][-1]["content"]


async def test_a_client_sends_images_as_data_urls(agent, provider, backend):
    url = f"data:image/jpeg;base64,{base64.b64encode(RED.data).decode()}"
    shown = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    provider.play("Black.")
    async with gateway_for(agent.runner) as gateway, gateway.openai() as api:
        messages = [shown, {"role": "assistant", "content": "A box."}, shown]
        await api.chat.completions.create(model=backend, messages=messages)
    assert str(provider.requests[0]).count("data:image/png") == 2


async def test_documents_are_read_as_text_in_pages(native_agent, provider, workspace):
    (workspace / "a.PDF").write_bytes(pdf("One", "", "Three"))
    (workspace / "b.docx").write_bytes(docx("合同 a_b", "x", "y"))
    reads = [call("read_file", file_path="a.PDF", offset=5), call("read_file", file_path="b.docx")]
    provider.play(reads, "Done.")
    await native_agent.turn()
    from_pdf, from_docx = (m["content"] for m in provider.requests[-1]["messages"][-2:])
    assert from_pdf == "5\t[Page 3 of 3]\n6\tThree"
    assert from_docx.startswith("1\t合同 a_b\n2\t\n3\t| x | y |")


async def test_the_command_attaches_files_and_the_session_names_them(provider, workspace):
    (workspace / "a.png").write_bytes(RED.data)
    (workspace / "notes.txt").write_bytes("\ufeff价格\r\nis 3".encode())
    provider.play("Done.")
    given = ("--attach", "a.png", "--attach", "notes.txt", "--session", "s", "Read.")
    assert (await babi("run", "--base-url", provider.url, *given, cwd=workspace)).status == 0
    assert "\n价格\nis 3\n" in provider.requests[0]["messages"][-1]["content"][0]["text"]
    shown = (await babi("sessions", "show", "s")).stdout
    assert shown.startswith("> Read.\n  Attached: a.png\n  Attached: notes.txt\n")


async def test_an_attachment_shows_no_secret(native_agent, provider):
    provider.play("Done.")
    log = Attachment("log", b"token=ghp-very-secret")
    await native_agent.turn(attachments=[log], settings={"keys": Keys(github="ghp-very-secret")})
    assert "very-secret" not in str(provider.requests)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture((8, 6), "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("data", "kind", "size"),
    [
        (picture((4000, 1000)), "PNG", (2000, 500)),
        (picture((4100, 4100), "JPEG", "CMYK"), "JPEG", (2000, 2000)),
        (picture(kind="WEBP"), "PNG", (8, 6)),
        (turned(), "JPEG", (6, 8)),
    ],
    ids=["wide", "large", "webp", "turned"],
)
async def test_an_image_is_sent_in_a_form_that_all_providers_take(data, kind, size):
    _, image = await read_attachment(Attachment("a", data))
    sent = Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert (image.media_type, sent.format, sent.size) == (f"image/{kind.lower()}", kind, size)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["missing.png"], "missing.png: No such file"),
        ([Attachment("a.png", picture((99, 99))[:60])], "damaged"),
        ([Attachment("a.png", picture((9500, 9500), mode="1"))], "80,000,000 pixels"),
        ([RED] * 21, "at most 20 images"),
        ([Attachment("a.zip", b"PK\3\4\0")], "not an image"),
        ([Attachment("a.pdf", b"%PDF-1.4 no")], "damaged"),
        ([Attachment("a.pdf", pdf(""))], "holds no text"),
    ],
)
async def test_a_bad_attachment_starts_no_turn(native_agent, given, cause):
    with pytest.raises(InputError, match=cause):
        await native_agent.runner.start("Go.", attachments=given)
    assert await native_agent.runner.store.sessions() == []


async def test_a_docx_that_unpacks_to_too_much_is_refused_unread():
    data = bytearray(docx("a", "x", "y"))
    entry = data.rindex(b"word/document.xml") - 46  # In the central directory.
    data[entry + 24 : entry + 28] = (2**30).to_bytes(4, "little")
    with pytest.raises(InputError, match="over the limit of 100,000,000 bytes"):
        await read_attachment(Attachment("a.docx", bytes(data)))


async def test_a_document_has_a_limit(monkeypatch):
    monkeypatch.setattr(documents, "MAX_PROMPT", 10)
    with pytest.raises(InputError, match="limit of 10 characters"):
        await read_attachment(Attachment("a.pdf", pdf("Longer than that")))
