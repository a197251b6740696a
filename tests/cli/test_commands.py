import subprocess
import sys

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.logs import churning, contents, saved
from tests.running import eventually, gyrec, refusal, serving, status

EXPORT = """Shop export, March
Kunde;Artikel;Datum;Aktion
007;=A1;13.03.2024 10:00;buy
7;B;13.03.2024 10:01;buy
7;=A1;13.03.2024 10:02;view

;B;13.03.2024 10:03;buy
7;C;yesterday;buy
"""
MAPPING = [
    f"--column={pair}" for pair in ("user_id=Kunde", "item_id=Artikel", "timestamp=Datum", "label=Aktion")
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "catalog.csv").write_text("item_id,title\ni100,Teapot \x1b[31m\n")
    log = saved(churning(2000), folder / "log.csv")
    gyrec("train", log, "--store", folder / "store", "--catalog", folder / "catalog.csv")
    return folder / "store"


def test_a_shops_own_export(tmp_path):
    (tmp_path / "export.csv").write_text(EXPORT)
    store = tmp_path / "store"
    done = gyrec("train", tmp_path / "export.csv", "--store", store, *MAPPING, "--positive", "buy")
    assert "1 bad timestamp, 1 missing user_id" in done.stderr
    counts = {"events_read": 5, "events_rejected": 2, "positives": 2, "users": 2, "items": 2, "generation": 1}
    assert counts.items() <= status(store).items()
    gyrec("export", "--store", store, "--what", "rejects", "--out", tmp_path / "rejects.csv")
    rejects = pl.read_csv(tmp_path / "rejects.csv")
    assert rejects["reason"].to_list() == ["missing user_id", "bad timestamp"]
    assert rejects["origin"][1].endswith("export.csv:8") and "yesterday" in rejects["record"][1]
    (tmp_path / "users.csv").write_text("user_id\n007\n7\n")
    gyrec("recommend", "--store", store, "--users", tmp_path / "users.csv", "--out", tmp_path / "out.csv")
    answers = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert answers.drop("score").rows() == [("007", "1", "B", "false"), ("7", "1", "'=A1", "false")]


def test_answers_have_the_columns_of_the_contract(store, tmp_path):
    out = tmp_path / "out.parquet"
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    results = ["rank", "item_id", "score", "title"]
    for command, columns in (
        (("recommend", "--store", store, "--user", "u300", "-k", 3), ["user_id", *results]),
        (("similar", "--store", store, "--item", "i150", "-k", 3), results),
        (("embed", tmp_path / "edges.csv", "--dim", 4), ["node_id", "vector"]),
    ):
        gyrec(*command, "--out", out)
        assert (pl.read_parquet(out).columns, len(pl.read_parquet(out))) == (columns, 3)
    gyrec("export", "--store", store, "--out", out)
    assert pl.read_parquet(out)["vector"].to_numpy().shape == (status(store)["items"], 128)


def test_a_mistyped_user_or_category_is_pointed_out(store):
    said = gyrec("recommend", "--store", store, "--user", "U100", "--category", "tea").stderr
    assert "no user 'U100'" in said and "category 'tea'" in said
    assert not gyrec("recommend", "--store", store, "--user", churning(2000)["user_id"][0]).stderr


def test_titles_are_printed_as_text(store):
    assert "Teapot \\x1b[31m" in gyrec("recommend", "--store", store, "--user", "new", "-k", 1000).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("user_id,item_id,timestamp\nu,i,never\n", "bad timestamp"),
        ("who,item_id,timestamp\nu,i,1\n", "user_id"),
    ],
)
def test_an_unusable_file_harms_no_store_and_makes_none(store, tmp_path, content, cause):
    (tmp_path / "bad.csv").write_text(content)
    before = contents(store)
    for folder in (store, tmp_path / "new"):
        assert cause in refusal("train", tmp_path / "bad.csv", "--store", folder)
    assert contents(store) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("recommend",), "--user ID or --users FILE"),
        (("recommend", "--user", "u1", "-k", 0), "k must be between 1 and 1000"),
        (("recommend", "--user", "u1", "--out", "x.xls"), "must end in"),
        (("similar", "--item", "nothing"), "no item 'nothing'"),
        (("train", "log.csv", "--memory", "lots"), "'lots' is not a size"),
        (("train", "log.csv", "--column", "user_id"), "NAME=YOURS"),
    ],
)
def test_a_mistake_gets_one_clear_line(store, arguments, cause):
    assert cause in refusal(*arguments, "--store", store)


def test_a_missing_topic_gets_one_clear_line(broker, tmp_path):
    assert "no-such-topic" in refusal(
        "train", f"kafka://{broker}/no-such-topic", "--store", tmp_path / "store"
    )


def test_a_topic_teaches_what_the_same_file_does(make_topic, tmp_path):
    topic, events = make_topic(), churning(2000)
    topic.produce(events.to_dicts())
    for name, source in (
        ("topic", topic.url),
        ("topic", topic.url),
        ("file", saved(events, tmp_path / "log.csv")),
    ):
        gyrec("train", source, "--store", tmp_path / name)
    counts = [
        {key: status(tmp_path / name)[key] for key in ("events_read", "users", "items")}
        for name in ("topic", "file")
    ]
    assert counts[0] == counts[1] and counts[0]["events_read"] == 2000
    assert len(gyrec("recommend", "--store", tmp_path / "topic", "--user", "u300").stdout.splitlines()) == 11


def test_run_follows_a_topic(make_topic, tmp_path):
    topic, events = make_topic(2), churning(2000)
    topic.produce([*events.to_dicts(), b"\xff"])
    with serving("run", topic.url, "--store", tmp_path / "store") as (_, client):

        def first(route, **query):
            return [item["item_id"] for item in client.get(route, params=query).json().get("items", [])][:1]

        def count(outcome):
            samples = (
                s
                for family in text_string_to_metric_families(client.get("/metrics").text)
                for s in family.samples
            )
            return sum(
                s.value for s in samples if s.name == "gyrec_events_total" and s.labels["outcome"] == outcome
            )

        eventually(lambda: (count("learned"), count("rejected")) == (2000, 1))
        [best] = eventually(lambda: first("/v1/recommend", user="u300"))
        topic.produce([{"user_id": "u300", "item_id": item} for item in (best, "brand new")])
        eventually(lambda: first("/v1/recommend", user="u300") != [best])
        eventually(lambda: first("/v1/similar", item="brand new"))


def test_the_demo_says_that_its_shop_is_generated():
    shown = gyrec("demo").stdout
    assert shown.startswith("A generated shop") and "Recommended for shopper-7" in shown


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("cli", {"numpy", "polars", "torch", "rich"}), ("api", {"torch", "scipy.sparse", "scipy.linalg"})],
)
def test_starting_imports_nothing_heavy(module, heavy):
    code = f"import sys, gyrec.{module}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
