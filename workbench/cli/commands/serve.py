"""The command that is the controller."""

from typing import Annotated

import typer

from workbench.cli.options import TakeOver, cluster_option
from workbench.formats.cluster.file import find_cluster


def serve(
    context: typer.Context,
    take_over: TakeOver = False,
    detach: Annotated[bool, typer.Option("--detach", hidden=True)] = False,
) -> None:
    """Run the controller in the foreground.

    Other commands start one in the background when they need it, so this is for service managers and containers.
    """
    from workbench.controller.main import serve as run_controller

    run_controller(find_cluster(cluster_option(context)), detach=detach, take_over=take_over)
