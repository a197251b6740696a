"""All of it in one process: consume, learn, re-index and serve."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from ...config.layers import Layer, resolve
from ...serving.http.access import Access, url_of
from ..interrupts import uninterrupted
from .crew import Crew
from .duty import Duty
from .pauses import short_pauses
from .server import Server


class Live:
    """It serves from the moment it is made, and learns from its sources while `consume` runs."""

    def __init__(
        self,
        sources: Sequence[str],
        store: Path,
        layer: Layer,
        catalog: str | Path | None,
        *,
        standby: bool = False,
    ) -> None:
        self._crew = crew = Crew()
        self.stop, access = crew.stop, Access(resolve(layer).http)
        with ExitStack() as opened:
            opened.enter_context(short_pauses())
            listener = opened.enter_context(access.listen())
            self.url = url_of(listener)
            # The stack unwinds backwards: the duty outlasts the server, so every post gets its answer.
            duty = opened.enter_context(closing(Duty(sources, store, layer, catalog, standby=standby)))
            self.server = opened.enter_context(closing(Server(store, listener, access, crew, duty.post)))
            duty.start(self.server, crew)
            self._duty = duty
            opened.callback(self.stop.set)
            self._opened = opened.pop_all()

    def consume(self) -> None:
        """Until `stop` is set, or any part fails."""
        self._duty.work()

    def close(self) -> None:
        """Commits, publishes that commit, and raises the first failure of any thread."""
        with uninterrupted():
            self._opened.close()
        self._duty.publish()
        self._crew.raise_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
