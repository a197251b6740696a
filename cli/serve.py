"""Commands that run until they are stopped."""

from contextlib import suppress
from typing import Annotated

import typer

from . import options as o
from .output import say

app = typer.Typer()
Host = Annotated[str | None, typer.Option(help="Address to listen on.  [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(help="0 takes a free one.  [default: 8000]")]


@app.command()
def run(
    store: o.Store,
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Files, folders or topics to follow.")
    ] = None,
    host: Host = None,
    port: Port = None,
    catalog: o.Catalog = None,
    config: o.Config = None,
    column: o.Column = None,
    positive: o.Positive = None,
    date_order: o.DateOrder = None,
    on_overlap: o.OnOverlap = None,
    preset: o.Preset = None,
    dim: o.Dim = None,
    seed: o.Seed = None,
    memory: o.Memory = None,
) -> None:
    """Consume, learn, re-index and serve until stopped."""
    from ..config.layers import gather
    from ..pipeline.live import Live

    layer = gather(
        config,
        input=o.input_options(column, positive, date_order, on_overlap),
        model={"preset": preset, "dim": dim, "seed": seed},
        store={"memory": memory},
        http={"host": host, "port": port},
    )
    with suppress(KeyboardInterrupt), Live(sources or [], store, layer, catalog) as live:
        say(f"serving on {live.url}")
        live.consume()
