import shutil
from contextlib import contextmanager

import polars as pl
import pytest

from gyrec import api
from gyrec.synthetic.shop import generate_shop
from gyrec.trainer.amcad import training
from tests.running import client_of

MARKUP = '<img src=x onerror="window.ran=1"><b id=planted>'


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A shop with both models. Item n is in aisle n mod 8; sku-1's title and category look like markup."""
    folder = tmp_path_factory.mktemp("shop")
    events, catalog = generate_shop(8000, users=300, items=160)
    events = events.join(catalog.select("item_id", query="title"), on="item_id", maintain_order="left")
    odd = pl.col("item_id") == "sku-1"
    catalog = catalog.with_columns(
        pl.when(odd).then(pl.col(name) + MARKUP).otherwise(name).alias(name) for name in ("title", "category")
    )
    events.write_parquet(log := folder / "events.parquet")
    catalog.write_parquet(listed := folder / "catalog.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "LEAST_FIRST_STEPS", 20)
        small = {"amcad": {"dim": 8, "batch_size": 64, "max_rounds": 1}}
        api.amcad(log, folder / "store", catalog=listed, settings=small)
    shutil.copytree(folder / "store", folder / "search-only")
    api.train(log, folder / "store", dim=16)
    return folder / "store"


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "store")


@pytest.fixture(scope="session")
def running():
    @contextmanager
    def run(store, **http):
        settings = {"http": http, "index": {"interval": 0.1}}
        with api.run([], store, settings=settings) as url, client_of(url) as client:
            yield client

    return run


@pytest.fixture
def client(running, store):
    """Of a server of this test's own."""
    with running(store) as client:
        yield client


@pytest.fixture(scope="module")
def shared(running, trained, tmp_path_factory):
    """A client for tests that change nothing."""
    with running(shutil.copytree(trained, tmp_path_factory.mktemp("shared") / "store")) as client:
        yield client
