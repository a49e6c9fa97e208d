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
    from sendonce.telemetry.logs import log

    try:
        stages = [Stage(name.strip().lower()) for name in roles.split(",")]
    except ValueError:
        raise typer.BadParameter(f"choose from {', '.join(Stage)}", param_hint="--roles") from None
    with loaded(config) as settings:
        if settings.data_dir and (token_file := settings.data_dir / "admin_token").exists():
            log.info("unless admin_token is set, the token is in a file", file=token_file)
        uvloop.run(service.serve(settings, stages))
