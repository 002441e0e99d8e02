"""The web console's static files. They hold no data, so they need no key."""

from pathlib import Path

from flask import Blueprint, Response, send_from_directory

FOLDER = Path(__file__).parent.parent / "console"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'"
)

routes = Blueprint("console", __name__)


@routes.get("/")
@routes.get("/console/<path:name>")
def console_file(name: str = "index.html") -> Response:
    response = send_from_directory(FOLDER, name, max_age=0)
    response.headers["Content-Security-Policy"] = POLICY
    return response
