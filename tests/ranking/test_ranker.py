import msgspec
import numpy as np

from gyrec.ranking import network
from gyrec.ranking.optimizer import BATCH, Lists, add_slopes, no_slopes
from gyrec.ranking.ranker import Ranker

WIDTH, LENGTH = 5, 12


def lists(count, truth, seed):
    """Generated lists, in each of which one candidate is drawn by the softmax of `truth`."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count * LENGTH, WIDTH)).astype(np.float32)
    noisy = (truth(features) + rng.gumbel(size=len(features))).reshape(count, LENGTH)
    targets = (noisy == noisy.max(axis=1, keepdims=True)).ravel().astype(np.float32)
    return Lists(features, targets, np.arange(count + 1) * LENGTH)


def loss(scores, targets):
    scores = scores.reshape(-1, LENGTH).astype(float)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores.ravel()[targets > 0])


def test_it_starts_as_its_prior():
    features, _, _ = lists(3, lambda x: x[:, 0], 0)
    prior = np.arange(WIDTH, dtype=np.float32)
    np.testing.assert_allclose(Ranker.start(prior).score(features), features @ prior, atol=1e-5)


def test_the_gradient_is_that_of_the_loss():
    features, targets, _ = lists(4, lambda x: x[:, 0], 1)
    rng = np.random.default_rng(2)
    weights = rng.normal(0, 0.3, network.weight_count(WIDTH)).astype(np.float32)
    slopes = no_slopes(len(weights), WIDTH)
    for place, own in enumerate(np.split(np.arange(len(targets)), 4)):
        add_slopes(weights, features[own], targets[own], slopes, place)
    gradient = slopes.gradient
    for _ in range(10):
        step = rng.normal(0, 1e-4, len(weights)).astype(np.float32)
        up, down = (4 * loss(network.score(weights + sign * step, features), targets) for sign in (1, -1))
        np.testing.assert_allclose((up - down) / 2, gradient @ step, rtol=0.05, atol=2e-5)


def test_the_covariance_of_a_long_list_is_sampled_without_bias():
    features, targets, _ = lists(10, lambda x: x[:, 0], 1)
    weights = Ranker.start([1, 1, 0, 0, 0]).weights
    slopes = no_slopes(len(weights), WIDTH)
    for place in range(BATCH):
        add_slopes(weights, features, targets, slopes, place)
    chances = np.exp(features[:, 0] + features[:, 1])
    exact = np.cov(features.T, aweights=chances, ddof=0)
    np.testing.assert_allclose(slopes.covariance / BATCH, exact, atol=0.04)


def test_it_does_not_matter_how_the_lists_are_split():
    features, targets, starts = whole = lists(50, lambda x: x[:, 0], 6)
    ranker = Ranker.start([0] * WIDTH)
    parts = Lists(features, targets, starts[:22]), Lists(features, targets, starts[21:])
    assert ranker.learn(*parts) == ranker.learn(whole)


def test_a_few_lists_correct_a_wrong_prior():
    ranker = Ranker.start([-1, 0, 0, 0, 0]).learn(lists(400, lambda x: 2 * x[:, 0] - x[:, 1], 3))
    np.testing.assert_allclose(ranker.weights[:WIDTH], [2, -1, 0, 0, 0], atol=0.45)


def test_it_learns_what_no_linear_score_can():
    def truth(x):
        return 2 * x[:, 0] * np.sign(x[:, 1])

    ranker = Ranker.start([0] * WIDTH).learn(lists(8000, truth, 4))
    features, targets, _ = lists(1000, truth, 5)
    best, blind = loss(truth(features), targets), np.log(LENGTH)
    assert loss(ranker.score(features), targets) < best + 0.25 * (blind - best)


def test_a_stored_ranker_goes_on_exactly():
    ranker = Ranker.start([0] * WIDTH).learn(lists(50, lambda x: x[:, 0], 6))
    stored = msgspec.json.decode(msgspec.json.encode(ranker), type=Ranker)
    more = lists(50, lambda x: x[:, 0], 7)
    assert stored.learn(more) == ranker.learn(more) != ranker
