"""How the other workers join the leader's update: through a folder in the store, which they only read."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ...embedstore.folder import explained
from ...errors import InputError
from ...trainer.amcad import shelf, training
from ...trainer.amcad.course import Course
from ...trainer.amcad.model import Model
from ...trainer.amcad.parameters import Parameters
from ...trainer.amcad.state import State
from ...trainer.amcad.team import Team
from ..totals import WORK

COURSE, PARAMETERS, STATE = "course", "parameters", "state.json"


@contextmanager
def work_folder(store: Path) -> Iterator[Path]:
    """Named by a random number, so that no worker can take an earlier one, or another store's, for it."""
    shutil.rmtree(store / WORK, ignore_errors=True)  # of a killed update
    try:
        with explained(store):
            (folder := store / WORK / str(1 + secrets.randbits(48))).mkdir(parents=True)
            yield folder
    finally:
        shutil.rmtree(store / WORK, ignore_errors=True)


def invite(team: Team, folder: Path, state: State) -> None:
    (folder / STATE).write_bytes(msgspec.json.encode(state))
    team.agree(0 if state.progress.done else int(folder.name))


def dismiss(team: Team) -> None:
    team.agree(0)


def follow(store: Path, team: Team) -> None:
    """Train beside the leader, with its settings, if it has anything to learn."""
    if not (number := int(team.agree(0))):
        return
    if not (folder := store / WORK / str(number)).is_dir():
        raise InputError(
            f"worker {team.rank} does not see worker 0's files in {store}; all must share that folder"
        )
    state = msgspec.json.decode((folder / STATE).read_bytes(), type=State)
    model = Model(shelf.get(folder / PARAMETERS, Parameters), state.adopt({}).amcad, team)
    for _ in training.train(model, shelf.get(folder / COURSE, Course), state.progress):
        pass
