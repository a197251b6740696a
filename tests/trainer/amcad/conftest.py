import pytest

from benchmarks.amcad_speed import sampler_of
from gyrec.synthetic.marketplace import marketplace


@pytest.fixture(scope="session")
def graph():
    return sampler_of(*marketplace(items=240, sessions=1500)).graph
