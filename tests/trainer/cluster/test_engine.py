"""On a real Ray cluster of two nodes."""

import os
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from gyrec import api
from gyrec.config.compute import ComputeSettings
from gyrec.embedstore.reader import StoreReader
from gyrec.indexer.items.metadata import ItemIndexMetadata
from gyrec.models.recommender.engines import spread_for
from gyrec.models.recommender.publishing import Publisher
from gyrec.pipeline.writer import Writer
from gyrec.ranking.rows import SHOWN
from gyrec.stream.batch import Batch, empty_batch
from gyrec.stream.events.columns import FEATURE
from gyrec.synthetic.shop import generate_shop
from gyrec.trainer.cluster.connection import connect
from gyrec.trainer.spherical.state import SECTION, load_state
from gyrec.trainer.spherical.traits import SHARED
from tests.broker import free_ports
from tests.logs import churning, files, saved
from tests.nodes import two_nodes
from tests.running import eventually, gyrec, refusal, serving

SECRET = "Zq7-Wx9_jane@Kv3.example"


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as running:
        yield running


def rows(store, table):
    with StoreReader(store) as reader:
        stored = reader.table(table)
        chunks = list(stored.scan())
        return np.concatenate([c.fields for c in chunks]), [p for c in chunks for p in stored.pages(c)]


def encoder_of(store):
    with StoreReader(store) as reader:
        return load_state(reader.section(SECTION)).ranking.encoder


def aisle_share(store):
    """Of the items recommended to some shoppers, those in their own two aisles. Chance is a quarter."""
    with api.Recommender(store) as shop:
        answers = shop.recommend([f"shopper-{n}" for n in range(300)], 5)
    user, item = (answers[name].str.extract(r"(\d+)").cast(int) for name in ("user_id", "item_id"))
    return ((item - user) % 8 < 2).mean()


def test_every_event_is_learned_once_through_lost_workers_shards_and_a_node(
    nodes, tmp_path, caplog, monkeypatch
):
    import ray

    monkeypatch.setattr("gyrec.trainer.cluster.engine.LEAST_SHARE", 1000)  # so that rounds are shared
    events = generate_shop(events=30_000, users=300, items=1600)[0]
    events = events.with_columns(pl.col("timestamp").dt.epoch("ms"), pl.col("label") == 1)
    events = events.with_columns((pl.int_range(pl.len()) % 7).cast(pl.String).alias(FEATURE + "day"))
    parts = [Batch(part, empty_batch().rejects, {}, 0) for part in events.iter_slices(3000)]
    layer = {"model": {"dim": 16, "features": ["day"]}, "index": {"exact_items": 1000}}
    layer["store"] = {"limits": {"users": {"idle": "5d"}}}  # longer than any pause, shorter than a checkpoint
    with Writer(tmp_path / "local", [], layer, follow=False) as writer:
        for part in parts:
            writer.absorb(part)
    api.publish(tmp_path / "local")

    with Writer(
        store := tmp_path / "ray", [], layer | {"compute": {"engine": "ray", "workers": 2}}, follow=False
    ) as writer:
        engine = writer.learners["recommender"].engine
        places = [
            a.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
            for a in engine._actors.workers
        ]
        assert len(set(ray.get(places))) == 2

        def lose_a_worker_by(kill):
            """Actors outlive their killing for a moment, which may be enough to finish the log."""
            workers = engine._actors.workers
            kill()
            with pytest.raises(ray.exceptions.RayError):
                eventually(lambda: not ray.get([worker.__ray_ready__.remote() for worker in workers]))

        def lose_a_shard_after_the_decision():
            take_in, checkpoint = engine._take_in, engine._layout.checkpoint

            def too_late():
                if engine._take_in is too_late and engine._layout.checkpoint > checkpoint:
                    engine._take_in = take_in
                    ray.get(engine._actors.shards[1].__ray_call__.remote(lambda _: os._exit(1)))
                take_in()

            engine._take_in = too_late
            writer.commit()

        mishaps = {
            0: writer.commit,
            3: lambda: lose_a_worker_by(nodes.kill_one),
            5: lose_a_shard_after_the_decision,
            7: lambda: lose_a_worker_by(lambda: ray.kill(engine._actors.workers[0])),
        }
        for number, part in enumerate(parts):
            writer.absorb(part)
            mishaps.get(number, lambda: None)()
    nodes.add()
    assert caplog.text.count("going back to the last checkpoint") >= 3
    monkeypatch.setattr("gyrec.models.recommender.publishing.MOST_BUILT_HERE", 0)
    spread = Mock(wraps=spread_for(writer.settings))
    index = Publisher(store, writer.settings.index, spread).publish().metadata(ItemIndexMetadata)
    assert spread.called and len(index.segments) == 2 and index.recall > 0.9

    ours, theirs = api.status(store), api.status(tmp_path / "local")
    assert (ours.events_learned, ours.positives, ours.users) == (30_000, theirs.positives, theirs.users)
    assert ours.pairs == pytest.approx(theirs.pairs, rel=0.01)
    (users, pages), (local_users, local_pages) = (rows(s, "users") for s in (store, tmp_path / "local"))
    assert (users["history"] == local_users["history"]).all() and pages == local_pages != []
    assert (users["context"] == local_users["context"]).all() and users["context"].any()
    assert rows(store, "traits")[0]["witness"].tolist() == [SHARED] * 7
    items, local_items = (rows(s, "items")[0] for s in (store, tmp_path / "local"))
    np.testing.assert_allclose(items["counts"][:, SHOWN, -1], local_items["counts"][:, SHOWN, -1], rtol=0.01)
    assert (items["sequence"].any(axis=1) == local_items["sequence"].any(axis=1)).all()
    assert len(encoder_of(store)) == len(encoder_of(tmp_path / "local")) > 0
    assert aisle_share(store) > 0.95 * aisle_share(tmp_path / "local") > 0.6


def test_a_sharded_store_keeps_to_ray_and_is_served_evicted_wiped_and_replayed(nodes, make_topic, tmp_path):
    store, topic, events = tmp_path / "store", make_topic(2), churning(9000)
    api.train(saved(events[:3000], tmp_path / "log.csv"), store, dim=8)
    api.reshard(store, 3)
    topic.produce(events[3000:].to_dicts())
    (config := tmp_path / "gyrec.toml").write_text(
        "[store.limits]\nusers.max_rows = 800\nitems.admit_after = 2\n"
    )
    with serving("run", topic.url, "--store", store, "--config", config) as (
        process,
        client,
    ):
        eventually(lambda: api.status(store).events_learned == 9000)
        click = {"user_id": SECRET, "item_id": "i500", "timestamp": events["timestamp"].max()}
        answer = client.post("/v1/events", json=[click])
        assert answer.is_success, answer.text
        assert SECRET in api.export(store, "users")["user_id"]
        eventually(lambda: client.get("/v1/similar", params={"item": "i600"}).json().get("items"))
        assert 'gyrec_cache_lookups_total{result="hit",table="items"}' in client.get("/metrics").text
        api.backup(store, tmp_path / "backup")
        gyrec("forget", "--store", store, "--user", SECRET)
        assert not any(SECRET.encode() in content for content in files(store).values())
        gyrec("replay", topic.url, "--store", store, "--no-promote")
        assert api.status(tmp_path / "store.replay").shards == 3
        process.terminate()
        assert process.wait() == 0
    after = api.status(store)
    assert (after.shards, after.events_learned) == (3, 9001) and 600 < after.users <= 801
    api.restore(tmp_path / "backup", tmp_path / "restored")
    assert api.status(tmp_path / "restored").events_learned == 9001


def test_a_cluster_without_a_gpu_is_refused(nodes, tmp_path):
    log = saved(churning(10), tmp_path / "log.csv")
    line = refusal("train", log, "--store", tmp_path / "store", "--engine", "ray", "--device", "cuda")
    assert "no node of the Ray cluster has a GPU" in line and not (tmp_path / "store").exists()


def test_each_worker_has_a_gpu_of_its_own(nodes):
    import ray

    from gyrec.trainer.cluster.actor_pool import new_workers

    with nodes.with_gpus(2):
        connect(ComputeSettings(device="cuda"))
        eventually(lambda: ray.cluster_resources().get("GPU") == 2)
        workers = new_workers(ComputeSettings(device="cuda"))
        seen = [
            worker.__ray_call__.remote(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]) for worker in workers
        ]
        assert sorted(ray.get(seen)) == ["0", "1"]


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    environment = os.environ | {"RAY_ADDRESS": f"127.0.0.1:{free_ports(1)[0]}"}
    log = saved(churning(10), tmp_path / "log.csv")
    line = refusal("train", log, "--store", tmp_path / "store", "--engine", "ray", env=environment)
    assert "cannot join the Ray cluster at 127.0.0.1" in line


def test_without_an_address_it_starts_a_cluster_of_its_own(tmp_path):
    store, log = tmp_path / "store", saved(churning(2000), tmp_path / "log.csv")
    api.train(saved(churning(10), tmp_path / "first.csv"), store)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    gyrec("train", log, "--store", store, "--engine", "ray", "--threads", 1, env=environment)
    assert (api.status(store).shards, api.status(store).events_learned) == (2, 2010)
