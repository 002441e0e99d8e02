"""The generated pages of the manual."""

from pathlib import Path

from scripts.doc_tables import flags, recipes, routes, settings

FOLDER = Path(__file__).parents[2] / "docs/tables"
_NOTE = "*`make docs` generates this page. To change it, edit the descriptions in the code.*"


def pages() -> dict[str, str]:
    """The text of each, by its file's name."""
    contents = {
        "flags.md": ("Commands and flags", flags.blocks()),
        "settings.md": ("Settings", settings.blocks()),
        "routes.md": ("Routes and request fields", routes.blocks()),
        "steps.md": ("Recipe fields and steps", recipes.blocks()),
    }
    return {
        name: "\n\n".join(filter(None, [f"# {title}", _NOTE, *blocks])) + "\n"
        for name, (title, blocks) in contents.items()
    }
