import pytest

from babi_common.settings import Keys
from tests.support.web import MULTIMODAL, PNG, TEXT_GENERATION, answer, image_at, search_stream

DASHSCOPE = {"keys": Keys(dashscope="dashscope-secret")}
THROTTLED_IN_STREAM = answer(
    'id:1\nevent:error\n:HTTP_STATUS/429\ndata:{"code":"Throttling.RateQuota","message":"x"}\n\n',
    kind="text/event-stream",
)


def refusal(status, code, message="No."):
    return answer({"code": code, "message": message, "request_id": "r"}, status)


@pytest.mark.parametrize(
    ("reply", "said", "tries"),
    [
        (answer({"detail": {"error": "Bad key"}}, 401), "Check TAVILY_API_KEY", 1),
        (answer({"detail": {"error": "Over the plan"}}, 432), "Over the plan", 1),
        (answer({"detail": {"error": "Slow down"}}, 429), "Slow down", 3),
        (answer(status=307, location="/elsewhere"), "HTTP 307", 1),
        (answer({"results": []}), "found nothing", 1),
    ],
)
async def test_tavilys_other_answers(use, site, reply, said, tries):
    site.serve("/search", reply)
    assert said in (await use("web_search", query="q")).output
    assert len(site.seen) == tries


async def test_dashscope_is_made_to_search_whatever_its_sdk_is_told(use, site, monkeypatch):
    monkeypatch.setenv("DASHSCOPE_PROTOCOL", "openai")
    use.settings["dashscope_base_url"] = f"{site.url}/compatible-mode/v1"
    site.serve(MULTIMODAL, search_stream())
    await use("web_search", query="q", settings=DASHSCOPE)
    (sent,) = site.seen
    assert sent.headers["X-DashScope-SSE"] == "enable"
    assert sent.json["input"]["messages"] == [{"role": "user", "content": [{"text": "q"}]}]
    parameters = sent.json["parameters"]
    assert parameters["enable_search"] is parameters["incremental_output"] is True
    assert parameters["search_options"] == {"forced_search": True, "enable_source": True}


async def test_a_text_model_searches_on_its_own_path(use, site):
    site.serve(MULTIMODAL, refusal(400, "InvalidParameter", "url error, please check url！"))
    site.serve(TEXT_GENERATION, search_stream(multimodal=False))
    result = await use("web_search", query="q", settings=DASHSCOPE | {"search_model": "qwen-plus"})
    assert "It is 3.13." in result.output


@pytest.mark.parametrize(
    ("reply", "said", "tries"),
    [
        (refusal(401, "InvalidApiKey"), "Check DASHSCOPE_API_KEY", 1),
        (refusal(429, "PrepaidBillOverdue"), "no credit", 1),
        (refusal(400, "DataInspectionFailed"), "DataInspectionFailed", 1),
        (refusal(500, "InternalError"), "HTTP 500", 3),
        (THROTTLED_IN_STREAM, "Error", 3),
        (search_stream(finish="null"), "cut off", 3),
        (search_stream(sources=False), "found nothing", 1),
    ],
)
async def test_dashscopes_other_answers(use, site, reply, said, tries):
    site.serve(MULTIMODAL, reply)
    assert said in (await use("web_search", query="q", settings=DASHSCOPE)).output
    assert len(site.seen) == tries


async def test_an_image_is_never_generated_twice(use, site):
    site.serve(MULTIMODAL, refusal(500, "InternalError"))
    result = await use("generate_image", prompt="A cat")
    assert (result.state, len(site.seen)) == ("error", 1)


async def test_its_download_is_retried_and_carries_no_key(use, site, workspace):
    link = site.serve("/a.png", answer(status=503), answer(PNG)) + "?Signature=a%2Fb%3D"
    site.serve(MULTIMODAL, image_at(link))
    result = await use("generate_image", prompt="../../A cat", size="1328x1328")
    assert [path.parent.name for path in workspace.rglob("*.png")] == ["images"]
    made, _, fetched = site.seen
    assert (made.json["parameters"]["size"], result.state) == ("1328*1328", "success")
    assert site.url + fetched.target == link
    assert "Authorization" not in fetched.headers


async def test_an_image_that_cannot_be_saved_keeps_its_link(use, site, other_site, workspace):
    for link in (site.serve("/a.png", answer("<html>")), other_site.serve("/a.png", answer(PNG))):
        site.serve(MULTIMODAL, image_at(link))
        result = await use("generate_image", prompt="A cat")
        assert (result.state, result.output.endswith(link)) == ("error", True)
    assert (other_site.seen, list(workspace.iterdir())) == ([], [])


async def test_nothing_is_generated_if_the_folder_leads_outside(use, site, workspace, tmp_path):
    (workspace / "images").symlink_to(tmp_path)
    assert (await use("generate_image", prompt="A cat")).state != "success"
    assert site.seen == []
