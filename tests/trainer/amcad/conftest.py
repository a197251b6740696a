import pytest

from benchmarks.amcad_logs import graph_of
from gyrec.synthetic.marketplace import marketplace
from gyrec.trainer.amcad.course import write_course


@pytest.fixture(scope="session")
def graph():
    return graph_of(*marketplace(items=240, sessions=1500))


@pytest.fixture(scope="session")
def course(graph, tmp_path_factory):
    return write_course(tmp_path_factory.mktemp("work") / "course", graph, 0)
