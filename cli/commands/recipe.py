"""`promptmill recipe`: a ready recipe to start from."""

from importlib.resources import files

import click

from promptmill.cli.messages import print_json
from promptmill.client.errors import BadInput
from promptmill.jobs.core.validation import shown, suggestion


@click.command()
@click.argument("name", required=False)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of recipes, for an editor.")
def recipe(name: str | None, schema: bool) -> None:
    """Print a ready recipe, or list them."""
    paths = (files("promptmill.jobs.recipes") / "ready").iterdir()
    ready = dict(sorted((path.name.removesuffix(".yaml"), path.read_text("utf-8")) for path in paths))
    if schema and name:
        raise BadInput("Give a recipe's name or --schema, not both.")
    if schema:
        from promptmill.jobs.recipes.spec import Recipe

        print_json(Recipe.model_json_schema())
    elif name is None:
        for known, text in ready.items():
            click.echo(f"{known:<14}{text.splitlines()[0].removeprefix('# ')}")
    elif name in ready:
        click.echo(ready[name], nl=False)
    else:
        raise BadInput(
            f"No ready recipe is named {shown(name)}.{suggestion(name, ready)} There are {', '.join(ready)}."
        )
