import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gyrec import api
from gyrec.errors import StoreError
from gyrec.pipeline.running import intake
from gyrec.pipeline.writer import Writer
from gyrec.serving.http.messages import MAX_BODY_BYTES
from gyrec.serving.http.schemas import MAX_EVENTS
from tests.running import client_of, eventually, serving, status

JSON = {"Content-Type": "application/json"}


def post(client, *pairs):
    return client.post("/v1/events", json=[{"user_id": user, "item_id": item} for user, item in pairs])


def recommended(client, **query):
    return [item["item_id"] for item in client.get("/v1/recommend", params=query).json()["items"]]


def test_an_acknowledged_click_has_already_changed_the_answer(client):
    for _ in range(5):
        [best] = recommended(client, user="shopper-5", k=1)
        assert post(client, ("shopper-5", best)).json() == {"accepted": 1, "rejected": []}
        assert best not in recommended(client, user="shopper-5", k=1000)


def test_an_empty_store_becomes_ready_and_serves_new_items(running, tmp_path):
    with running(tmp_path / "store") as client:
        assert client.get("/readyz").status_code == client.get("/v1/recommend").status_code == 503
        post(client, ("007", "a"), ("7", "b"))
        eventually(lambda: client.get("/readyz").status_code == 200)
        assert recommended(client, user="007") == ["b"]
        post(client, ("7", "c"))
        eventually(lambda: "c" in recommended(client, user="007"))


def test_concurrent_posts_share_commits_and_each_hears_of_its_own_rejects(client, monkeypatch):
    commit, take, commits, taken = Writer.commit, intake.Intake.post, [], []

    def counted_post(self, messages):
        taken.append(outcome := take(self, messages))
        return outcome

    def slow_commit(self):
        eventually(lambda: len(taken) == 12)
        commits.append(commit(self))

    monkeypatch.setattr(intake.Intake, "post", counted_post)
    monkeypatch.setattr(Writer, "commit", slow_commit)
    before = client.get("/v1/status").json()["events_learned"]

    def send(good):
        events = [{"user_id": f"u{good}", "item_id": f"sku-{n}"} for n in range(good)]
        with client_of(client.base_url) as own:
            return own.post("/v1/events", json=[*events, {"user_id": "u"}, 7]).json()

    with ThreadPoolExecutor(12) as threads:
        for good, receipt in enumerate(threads.map(send, range(1, 13)), 1):
            rejected = [
                {"index": good, "reason": "missing item_id"},
                {"index": good + 1, "reason": "not a JSON object"},
            ]
            assert receipt == {"accepted": good, "rejected": rejected}
    assert len(commits) <= 2
    assert client.get("/v1/status").json()["events_learned"] == before + sum(range(13))


def test_a_post_of_which_nothing_is_usable_is_an_error(client):
    answer = client.post("/v1/events", json=[{"user_id": "u", "item_id": "i", "timestamp": "soon"}])
    assert answer.status_code == 400
    assert "timestamp" in answer.json()["error"]
    assert client.post("/v1/events", json=[]).json() == {"accepted": 0, "rejected": []}


def test_too_much_is_refused_and_none_of_it_learned(shared, monkeypatch):
    before = shared.get("/v1/status").json()["events_read"]
    megabytes = (b" " * 2**20 for _ in range(MAX_BODY_BYTES // 2**20 + 1))
    for body in (b" " * (MAX_BODY_BYTES + 1), megabytes, b"[" + b"{}," * MAX_EVENTS + b"{}]"):
        answer = shared.post("/v1/events", content=body, headers=JSON)
        assert answer.status_code == 413
        assert "in parts" in answer.json()["error"]
    monkeypatch.setattr(intake, "MAX_WAITING_BYTES", 10)
    answer = post(shared, ("u", "i"))
    assert (answer.status_code, answer.headers["Retry-After"]) == (429, "1")
    assert shared.get("/v1/status").json()["events_read"] == before


def test_a_failed_commit_is_never_acknowledged(running, store, monkeypatch):
    def fail(_):
        raise StoreError("the disk is full")

    with pytest.raises(StoreError, match="disk is full"), running(store) as client:
        monkeypatch.setattr(Writer, "commit", fail)
        answers = [post(client, ("u", "i")) for _ in range(2)]
    for answer in answers:
        assert answer.status_code == 503
        assert "disk is full" in answer.json()["error"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_every_acknowledged_event_survives_a_stop(store, stop):
    before, acknowledged, connected = api.status(store).events_learned, [], set()

    def keep_posting(url, user):
        with client_of(url) as client, pytest.raises((httpx.NetworkError, httpx.RemoteProtocolError)):
            while True:
                acknowledged.append(post(client, (user, "sku-2")).json()["accepted"])
                connected.add(user)

    with serving("run", "--store", store) as (process, client), ThreadPoolExecutor(4) as threads:
        posting = [threads.submit(keep_posting, client.base_url, f"u{n}") for n in range(4)]
        eventually(lambda: len(acknowledged) > 30 and len(connected) == 4)
        process.send_signal(stop)
        assert process.wait() == (0 if stop == signal.SIGTERM else -stop)
        for each in posting:
            each.result()
    unanswered = status(store)["events_learned"] - before - sum(acknowledged)
    assert 0 <= unanswered <= (4 if stop == signal.SIGKILL else 0)
