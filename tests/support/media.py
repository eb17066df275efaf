"""Small images and documents, made on the spot."""

import io
import zipfile

from PIL import Image


def picture(size=(8, 6), kind="PNG", mode="RGB", **options):
    Image.new(mode, size).save(saved := io.BytesIO(), kind, **options)
    return saved.getvalue()


def pdf(*pages):
    """With no table of offsets, which readers rebuild."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        drawn = f"BT /F 12 Tf 20 700 Td ({text}) Tj ET"
        page = f"/Parent 2 0 R/MediaBox[0 0 600 800]/Resources{font}"
        objects.append(f"<</Type/Page{page}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
    body = "".join(f"{n} 0 obj\n{text}\nendobj\n" for n, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def docx(text, *cells):
    def paragraph(words):
        return f"<w:p><w:r><w:t>{words}</w:t></w:r></w:p>"

    row = "".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in cells)
    body = f"<w:body>{paragraph(text)}<w:tbl><w:tr>{row}</w:tr></w:tbl></w:body>"
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{space}">{body}</w:document>')
    return saved.getvalue()
