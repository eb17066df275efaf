"""A program that reads a PDF or DOCX file or a web page on standard input, and prints its text.

Its arguments are the kind of input, and the most characters and seconds. A page comes after a line
with its URL. If the program fails, it prints the cause, where that is known.
"""

import io
import resource
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress

MAX_MEMORY = 2 * 2**30
MAX_LINE = 4000
MAX_XML_BYTES = 100_000_000
_NO_TEXT = "(no text: it may be a scan or a picture)"


class UnreadableError(Exception):
    pass


def pdf_pages(data: bytes) -> Iterator[str]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
            raise UnreadableError("the PDF needs a password. Save a copy without one.") from None
        raise
    has_text = False
    for number, page in enumerate(document, 1):
        # PDFium writes U+0002 for a hyphen at the end of a line.
        text = page.get_textpage().get_text_bounded().replace("\x02", "-").strip()
        page.close()
        has_text = has_text or bool(text)
        yield f"[Page {number} of {len(document)}]\n{text or _NO_TEXT}"
    if not has_text:
        raise UnreadableError("the PDF holds no text. If it is a scan, give its pages as images.")


def docx_markdown(data: bytes) -> Iterator[str]:
    import zipfile

    import mammoth

    from babi_common.webpages import from_html

    parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if sum(part.file_size for part in parts if part.filename.endswith(".xml")) > MAX_XML_BYTES:
        raise UnreadableError(f"unpacked, its XML is over the limit of {MAX_XML_BYTES:,} bytes.")
    without_data = mammoth.images.img_element(
        lambda image: {"alt": f"![{image.alt_text or ''}](picture)"}
    )
    html = mammoth.convert_to_html(io.BytesIO(data), convert_image=without_data).value
    yield from_html(html) or _NO_TEXT


def page_markdown(data: bytes) -> Iterator[str]:
    from babi_common.webpages import from_html

    url, _, html = data.decode().partition("\n")
    yield from_html(html, url)


def extract(kind: str, data: bytes, max_characters: int) -> str:
    lines, size = list[str](), 0
    for part in {"PDF": pdf_pages, "DOCX": docx_markdown, "HTML": page_markdown}[kind](data):
        if (size := size + len(part)) > max_characters:
            raise UnreadableError(f"its text is over the limit of {max_characters:,} characters.")
        for line in part.replace("\0", "").splitlines():
            is_long = len(line) > MAX_LINE and kind != "HTML"  # Files are read in pages of lines.
            lines += textwrap.wrap(line, MAX_LINE) if is_long else [line]
    return "\n".join(lines)


if __name__ == "__main__":
    kind, max_characters, seconds = sys.argv[1], *map(int, sys.argv[2:])
    for limit, most in (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_DATA, MAX_MEMORY):
        with suppress(ValueError):  # A lower limit is in force, or macOS refuses this one.
            resource.setrlimit(limit, (most, most))
    try:
        output, status = extract(kind, sys.stdin.buffer.read(), max_characters), 0
    except UnreadableError as error:
        output, status = str(error), 1
    sys.stdout.buffer.write(output.encode(errors="replace"))
    sys.exit(status)
