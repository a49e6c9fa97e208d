"""`sendonce serve`."""

from typing import Annotated

import typer

from sendonce.cli.running import Config, loaded


def serve(
    config: Config = None,
    roles: Annotated[
        str, typer.Option(help="The stages that this process runs, parted by commas.")
    ] = "web,intake,plan,dispatch,settle,upkeep",
) -> None:
    """Run the service. Any number of processes may share one database."""
    import uvloop

    from sendonce import service
    from sendonce.model import Stage

    try:
        stages = [Stage(name.strip().lower()) for name in roles.split(",")]
    except ValueError:
        raise typer.BadParameter(f"choose from {', '.join(Stage)}", param_hint="--roles") from None
    with loaded(config) as settings:
        uvloop.run(service.serve(settings, stages))
