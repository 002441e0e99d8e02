"""A Word file as Markdown."""

import io
import zipfile

import anydoc

from promptmill.files.documents.document import Document, unreadable
from promptmill.files.records import OverLimit

_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # of a locked file's wrapper, and of the format before 2007


def docx_document(content: bytes) -> Document:
    if content.startswith(_OLE_MAGIC):
        raise unreadable("it is locked with a password, or is an old .doc file; save it as a plain .docx")
    try:
        text = anydoc.to_markdown_bytes(content, "docx", ocr="reject")
    except anydoc.ResourceLimitError as error:
        raise OverLimit(f"it is past a limit of the converter ({error})") from None
    except anydoc.ConvertError as error:
        raise unreadable(f"it is damaged, or is no DOCX file ({error})") from None
    if not text.strip() and any("/media/" in name for name in zipfile.ZipFile(io.BytesIO(content)).namelist()):
        raise unreadable("it is scanned: it has pictures but no text; run OCR on it first")
    return Document(text.strip(), [])
