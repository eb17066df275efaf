"""The web page, and what only it needs."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from babi_gateway.http.access import PageKeys
from babi_gateway.http.markup import render_markdown
from babi_gateway.http.responses import Text, documented, json_response
from babi_gateway.http.service import Served

WEB = Path(__file__).parents[2] / "web"
COOKIE_SECONDS = 30 * 86_400

router = APIRouter(tags=["The page"])


class Texts(BaseModel, extra="forbid"):
    texts: list[Text] = Field(max_length=1000)


@router.get("/", include_in_schema=False)
async def show_the_page() -> Response:
    return FileResponse(WEB / "index.html")


@router.post("/api/login")
async def sign_in(request: Request, response: Response, service: Served) -> dict[str, str]:
    """Trade the token for the page's cookie, and the key to send with it as `?page=`."""
    page = PageKeys(service.options.token, request)
    response.set_cookie(
        page.cookie_name, page.cookie, COOKIE_SECONDS, httponly=True, samesite="strict"
    )
    return {"key": page.key}


@router.post("/api/render", responses=documented("`settled`, `open` and `rest` for each text."))
def render(body: Texts) -> Response:  # Not async, so that it runs in a thread.
    """Markdown as safe HTML."""
    return json_response([render_markdown(text) for text in body.texts])
