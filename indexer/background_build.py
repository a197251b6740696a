"""Running a long build in the background, while the generation that is served is patched with new items."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..arrays import Keys
from ..embedstore.generation import Draft, Generation

PATIENCE_SECONDS = 2.0
"""While a build has run for less than this, nothing is published beside it."""
Fill = Callable[[Draft], object]


class BackgroundBuild(NamedTuple):
    """A build on a thread of its own, during which new items are published as patches."""

    scratch: Path
    interval: float
    """The seconds between two patches."""
    noted: Callable[[], list[Keys]]
    """The items of each commit that the served generation may lack."""
    patch: Callable[[Generation, list[Keys], Draft], object]
    """Fills a draft with a generation, and with the items of some commits over it."""
    publish: Callable[[Fill], Generation]

    def run(self, build: Callable[[Generation, Draft], object], served: Generation) -> Generation:
        """Publish what `build` makes of the `served` generation, with the items that came meanwhile."""
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as folder,
            ThreadPoolExecutor(1, "gyrec-index-build") as thread,
        ):
            base = _sealed(Path(folder, "base"), partial(_link, served))  # the patches will prune it
            building = thread.submit(_sealed, Path(folder, "built"), partial(build, base))
            patched: list[Keys] = []
            while not wait([building], self.interval if patched else PATIENCE_SECONDS).done:
                if new := self.noted()[len(patched) :]:
                    served = self.publish(partial(self.patch, served, new))
                    patched += new

            def finish(draft: Draft) -> object:
                built = building.result()
                return self.patch(built, patched, draft) if patched else _link(built, draft)

            return self.publish(finish)


def _sealed(path: Path, fill: Fill) -> Generation:
    path.mkdir()
    return (draft := Draft(path, 0)).seal(fill(draft))


def _link(generation: Generation, draft: Draft) -> object:
    draft.share(generation, "")
    return generation.manifest.metadata
