"""Small PDF and DOCX files, written from scratch."""

import io
import zipfile

FONTS = {"plain": "Helvetica", "bold": "Helvetica-Bold", "mono": "Courier"}
PICTURE = "q 612 0 0 792 0 0 cm /Scan Do Q\n"


def text(lines, top, left=72, size=10, font="plain"):
    """Draws lines from `top` down, in points from the top of a letter page."""
    escaped = (line.replace("(", r"\(").replace(")", r"\)") for line in lines.split("\n"))
    shown = " T* ".join(f"({line}) Tj" for line in escaped)
    return f"BT /{font} {size} Tf {1.2 * size} TL {left} {792 - top} Td {shown} ET\n"


def table(rows, top, lefts=(72, 220, 360)):
    cells = ((cell, top + 16 * n, left) for n, row in enumerate(rows) for cell, left in zip(row, lefts, strict=True))
    return "".join(text(cell, y, left, font="bold" if y == top else "plain") for cell, y, left in cells)


def pdf(*pages, locked=False):
    """Each page is what `text` and `table` gave, joined."""

    def stream(entries, data):
        return f"<<{entries}/Length {len(data)}>>\nstream\n{data}\nendstream"

    fonts = "".join(
        f"/{name}<</Type/Font/Subtype/Type1/BaseFont/{font}/Encoding/WinAnsiEncoding>>" for name, font in FONTS.items()
    )
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        stream("/Subtype/Image/Width 2/Height 2/ColorSpace/DeviceGray/BitsPerComponent 8", "a0z9"),
        f"<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>",
    ]
    for n, page in enumerate(pages):
        resources = f"/Resources<</Font<<{fonts}>>/XObject<</Scan 3 0 R>>>>"
        objects += [f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{resources}/Contents {6 + 2 * n} 0 R>>"]
        objects += [stream("", page)]
    body, index = io.StringIO(), ["0000000000 65535 f \n"]
    body.write("%PDF-1.4\n")
    for number, content in enumerate(objects, 1):
        index.append(f"{body.tell():010} 00000 n \n")
        body.write(f"{number} 0 obj\n{content}\nendobj\n")
    lock = "/Encrypt 4 0 R/ID[<00><00>]" if locked else ""
    trailer = f"trailer\n<</Size {len(index)}/Root 1 0 R{lock}>>\nstartxref\n{body.tell()}\n%%EOF\n"
    return f"{body.getvalue()}xref\n0 {len(index)}\n{''.join(index)}{trailer}".encode("cp1252")


def docx(heading, paragraph):
    space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def relation(kind, target):
        return (
            '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            f'<Relationship Id="r1" Type="{kinds}/{kind}" Target="{target}"/></Relationships>'
        )

    parts = {
        "[Content_Types].xml": '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types"/>',
        "_rels/.rels": relation("officeDocument", "word/document.xml"),
        "word/_rels/document.xml.rels": relation("styles", "styles.xml"),
        "word/styles.xml": f'<w:styles {space}><w:style w:type="paragraph" w:styleId="H"><w:name w:val="heading 1"/>'
        "</w:style></w:styles>",
        "word/document.xml": f'<w:document {space}><w:body><w:p><w:pPr><w:pStyle w:val="H"/></w:pPr><w:r>'
        f"<w:t>{heading}</w:t></w:r></w:p><w:p><w:r><w:t>{paragraph}</w:t></w:r></w:p></w:body></w:document>",
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()
