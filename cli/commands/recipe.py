"""`promptmill recipe`: a ready recipe to start from."""

import click

from promptmill.cli.messages import print_json
from promptmill.client.errors import BadInput
from promptmill.core.validation import shown, suggestion
from promptmill.pipeline.document import ready_recipes


@click.command()
@click.argument("name", required=False)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of recipes, for an editor.")
def recipe(name: str | None, schema: bool) -> None:
    """Print a ready recipe, or list them."""
    ready = {one["name"]: one for one in ready_recipes()}
    if schema and name:
        raise BadInput("Give a recipe's name or --schema, not both.")
    if schema:
        from promptmill.pipeline.spec import Recipe

        print_json(Recipe.model_json_schema())
    elif name is None:
        for known, one in ready.items():
            click.echo(f"{known:<14}{one['description']}")
    elif name in ready:
        click.echo(ready[name]["text"], nl=False)
    else:
        raise BadInput(
            f"No ready recipe is named {shown(name)}.{suggestion(name, ready)} There are {', '.join(ready)}."
        )
