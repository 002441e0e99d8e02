"""The process that converts documents for a `DocumentReader`. It dies at its limits of time and memory.

It reads a line of JSON and the document's bytes, and answers with a line of JSON.
"""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

from promptmill.core.validation import printable
from promptmill.files.documents.document import Document, Kind, check_length, unreadable
from promptmill.files.records import InputError


def convert(content: bytes, kind: Kind, encoding: str | None) -> Document:
    if kind == "pdf":
        from promptmill.files.documents.pdf.conversion import pdf_document

        return pdf_document(content)
    if kind == "docx":
        from promptmill.files.documents.docx import docx_document

        return docx_document(content)
    from promptmill.files.documents.html import html_document

    return html_document(content, encoding)


def _reply(content: bytes, kind: Kind, encoding: str | None) -> dict[str, Any]:
    try:
        document = convert(content, kind, encoding) if content else Document("", [])
        check_length(len(document.text.encode()))
        return document._asdict()
    except MemoryError:
        raise
    except Exception as error:  # the libraries have no list of what a strange file makes them raise
        fault = error if isinstance(error, InputError) else unreadable(f"the converter failed on it: {error!r:.200}")
        return {"error": printable(fault.message), "code": fault.code}


def main(most_seconds: float, most_memory_bytes: int) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no reply
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the limit is lower already, or this is macOS
        resource.setrlimit(resource.RLIMIT_DATA, (most_memory_bytes, most_memory_bytes))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends native code too, and needs no parent alive
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    for line in sys.stdin.buffer:
        kind, encoding, size = json.loads(line)
        signal.setitimer(signal.ITIMER_REAL, most_seconds)
        reply = _reply(sys.stdin.buffer.read(size), kind, encoding)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
