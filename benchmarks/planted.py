"""A generated store with planted structure, for the serving benchmarks.

Item n lies near centre n mod CLUSTERS (cosine 0.7), and its popularity falls with n by Zipf's law. The items
are written straight into the store; the users are learned from events in two clusters each. A million take
4 GB and two minutes to build, so it is kept in .cache/ until the source code changes.
"""

import hashlib
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from gyrec.catalog.updating import update_catalog
from gyrec.config.serving import IndexSettings
from gyrec.models.recommender.publishing import Publisher
from gyrec.pipeline.writer import Writer
from gyrec.stream.batch import BATCH_EVENTS, Batch, empty_batch

CLUSTERS, CATEGORIES, USERS, EVENTS_PER_USER = 2000, 20, 10_000, 20
ITEMS, DIM = 1_000_000, 128
START_MS = 1_704_067_200_000
ROOT = Path(__file__).parent.parent


def names(prefix, numbers):
    return prefix + pl.Series(numbers).cast(pl.String)


def clicks(rng, count, items):
    """`user_id` and `item_id` of events that keep to the planted structure."""
    who = rng.integers(USERS, size=count)
    cluster = (who * 7 + rng.integers(2, size=count) * 1009) % CLUSTERS
    place = ((items // CLUSTERS) ** rng.random(count)).astype(int) - 1
    return pl.DataFrame({"user_id": names("u", who), "item_id": names("i", place * CLUSTERS + cluster)})


def catalog(items):
    """Each has a price, one of 500 makers and some of three regions. A product has three variants."""
    rng = np.random.default_rng(0)
    numbers = np.arange(items)
    columns = {
        "item_id": names("i", numbers),
        "title": names("Generated item ", numbers),
        "category": names("c", numbers % CATEGORIES),
        "in_stock": True,
        "price": pl.Series(rng.integers(100, 10_000, items) / 100).cast(pl.String),
        "maker": names("b", rng.integers(500, size=items)),
        "product": names("p", rng.permutation(items) // 3),
        "regions": pl.Series(["DE|FR|UK", "DE|FR", "DE|UK", "UK"]).gather(rng.integers(4, size=items)),
    }
    return pl.DataFrame(columns)


def plant(store, items, dim):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((CLUSTERS, dim), np.float32)
    with Writer(store, [], {"model": {"dim": dim}}, follow=False) as writer:
        table = writer.learners["recommender"].engine.items
        for start in range(0, items, 50_000):
            numbers = np.arange(start, min(start + 50_000, items))
            slots = table.admit(names("i", numbers), START_MS).slots
            noise = rng.standard_normal((len(slots), dim), np.float32)
            table["vector"][slots] = (centres[numbers % CLUSTERS] + noise) / np.sqrt(2 * dim)
            table["adagrad"][slots] = 1000  # as of an item that has settled
            table["counts"][slots] = (5 / (1 + numbers // CLUSTERS))[:, None, None]
            table["counted_at"][slots] = START_MS
            writer.commit()
            writer.store.end_step()
        # Before the events: a catalog that comes later is first studied whole, which is not the steady state.
        update_catalog(store, catalog(items))
        count = USERS * EVENTS_PER_USER
        log = clicks(rng, count, items).with_columns(timestamp=START_MS + np.arange(count), label=True)
        for events in log.iter_slices(BATCH_EVENTS):
            writer.absorb(Batch(events, empty_batch().rejects, {}, 0))


def built(items):
    """The published store, which must not be changed."""
    sources = sorted(ROOT.glob("[!._]*/**/*.py"))
    sources = [
        path for path in sources if path.relative_to(ROOT).parts[0] not in ("tests", "benchmarks", "docs")
    ]
    digest = hashlib.blake2b(b"".join(map(Path.read_bytes, [*sources, Path(__file__)])), digest_size=8)
    store = ROOT / ".cache/planted" / digest.hexdigest() / str(items)
    if not store.parent.exists():
        shutil.rmtree(store.parent.parent, ignore_errors=True)
        store.parent.mkdir(parents=True)
    if not store.exists():
        shutil.rmtree(draft := store.with_name("draft"), ignore_errors=True)
        plant(draft, items, DIM)
        Publisher(draft, IndexSettings()).publish(always=True)
        draft.rename(store)
    return store


@contextmanager
def planted(items=ITEMS):
    """Yields a copy of the store. Its large files never change, so they are linked."""
    store = built(items)

    def copy(source, target):
        return (os.link if source.endswith(".sst") or Path(source).parent.name.isdigit() else shutil.copy)(
            source, target
        )

    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        yield shutil.copytree(store, Path(folder, "store"), copy_function=copy)
