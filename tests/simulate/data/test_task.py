"""Metrics against scikit-learn, losses against torch, and the smooth harms against the metrics."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.data.poisoning import Poisoning
from byzgame.simulate.data.splits import Split
from byzgame.simulate.data.task import Task
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(200, 3))
TWO, FOUR = (RANDOM.random(200) < 0.2).astype(np.int64), RANDOM.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05])
TARGETS = RANDOM.lognormal(5, 0.5, 200)
ANIMALS = ("Ant", "Bee", "Cat", "Dog")


def data(labels, names=(), test=None):
    test = labels if test is None else test
    return Dataset("made up", INPUTS[: len(labels)], labels, INPUTS[: len(test)], test, class_names=names)


def fair_logits(labels):
    noise = np.random.default_rng(1).normal(size=(len(labels), labels.max() + 1))
    return noise + 1.2 * np.eye(labels.max() + 1)[labels]


def score(task, outputs):
    return task.scores(torch.tensor(outputs), task.dataset.test_labels)[-1]


def recalls(labels, chances):
    return metrics.confusion_matrix(labels, chances.argmax(1), normalize="true").diagonal()


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("accuracy", lambda y, p: metrics.accuracy_score(y, p.argmax(1))),
        ("balanced_accuracy", lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(1))),
        ("worst_class_accuracy", lambda y, p: recalls(y, p).min()),
        ("recall(1)", lambda y, p: metrics.recall_score(y, p.argmax(1))),
        ("f1", lambda y, p: metrics.f1_score(y, p.argmax(1))),
        ("f1(0)", lambda y, p: metrics.f1_score(y, p.argmax(1), pos_label=0)),
        ("auc", lambda y, p: metrics.roc_auc_score(y, p[:, 1])),
        ("average_precision", lambda y, p: metrics.average_precision_score(y, p[:, 1])),
    ],
)
def test_metrics_of_two_classes_match_scikit_learn_on_two_logits_and_on_one(name, oracle):
    logits = fair_logits(TWO)
    expected = oracle(TWO, softmax(logits, 1))
    assert score(Task(data(TWO), metric=name), logits) == pytest.approx(expected)
    assert score(Task(data(TWO), "binary_cross_entropy", name), np.diff(logits)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("balanced_accuracy", lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(1))),
        ("worst_class_accuracy", lambda y, p: recalls(y, p).min()),
        ("recall('Cat')", lambda y, p: recalls(y, p)[2]),
        ("f1", lambda y, p: metrics.f1_score(y, p.argmax(1), average="macro")),
        ("f1(positive=dog)", lambda y, p: metrics.f1_score(y == 3, p.argmax(1) == 3)),
        ("auc", lambda y, p: metrics.roc_auc_score(y, p, multi_class="ovr")),
        ("auc(bee)", lambda y, p: metrics.roc_auc_score(y == 1, p[:, 1])),
        ("average_precision", lambda y, p: metrics.average_precision_score(y, p)),
    ],
)
def test_metrics_of_several_classes_match_scikit_learn(name, oracle):
    logits = fair_logits(FOUR)
    expected = oracle(FOUR, softmax(logits, 1))
    assert score(Task(data(FOUR, ANIMALS), metric=name), logits) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "oracle", "guess"),
    [
        ("rmse", metrics.root_mean_squared_error, "mean"),
        ("mae", metrics.mean_absolute_error, "median"),
        ("r2", metrics.r2_score, "mean"),
    ],
)
def test_regression_metrics_match_scikit_learn_in_the_targets_units(name, oracle, guess):
    task, predictions = Task(data(TARGETS), "mse", name), TARGETS + 30 * INPUTS[:, 0]
    outputs = (predictions[:, None] - TARGETS.mean()) / TARGETS.std()
    assert score(task, outputs) == pytest.approx(oracle(TARGETS, predictions))
    guesses = DummyRegressor(strategy=guess).fit(INPUTS, TARGETS).predict(INPUTS)
    assert task.metric.trivial(torch.tensor(TARGETS), 10) == pytest.approx(oracle(TARGETS, guesses))


def test_the_auc_still_ranks_logits_whose_probabilities_round_to_one():
    labels, logits = np.array([0, 0, 1, 1]), np.array([[100.0], [300], [200], [400]])
    assert set(expit(logits).ravel()) == {1}
    assert score(Task(data(labels), "binary_cross_entropy", "auc"), logits) == 0.75


def test_a_guess_scores_what_the_best_constant_answer_does():
    guesses = {
        "auc": 0.5,
        "balanced_accuracy": 0.5,
        "worst_class_accuracy": 0,
        "average_precision": TWO.mean(),
    }
    for name, expected in (guesses | {"f1": metrics.f1_score(TWO, np.ones(200))}).items():
        assert Task(data(TWO), metric=name).metric.trivial(torch.tensor(TWO), 2) == pytest.approx(expected)


def test_the_positive_class_is_1_by_custom_and_otherwise_the_rarer():
    assert Task(data(1 - TWO, ("0", "1")), metric="f1").title == "F1 for '1'"
    assert Task(data(1 - TWO, ("fraud", "legitimate")), metric="f1").title == "F1 for 'fraud'"


def test_losses_and_their_slopes_match_torch():
    balanced = torch.tensor(compute_class_weight("balanced", classes=np.arange(4), y=FOUR))
    scaled = (TARGETS - TARGETS.mean()) / TARGETS.std()
    cases = {
        "cross_entropy(weights='balanced')": (
            FOUR,
            lambda z, y: functional.cross_entropy(z, y, balanced, reduction="none"),
        ),
        "binary_cross_entropy(weights=[1, 7])": (
            TWO,
            lambda z, y: functional.binary_cross_entropy_with_logits(
                z[:, 0], y.double(), pos_weight=torch.tensor(7), reduction="none"
            ),
        ),
        "mse": (scaled, lambda z, y: functional.mse_loss(z[:, 0], y, reduction="none")),
    }
    for name, (labels, oracle) in cases.items():
        task, labels = Task(data(labels), name, "rmse" if name == "mse" else "accuracy"), torch.tensor(labels)
        outputs = torch.tensor(RANDOM.normal(size=(200, task.widths[0])), requires_grad=True)
        expected, batches = oracle(outputs, labels), (outputs.detach().view(4, 50, -1), labels.view(4, 50))
        torch.testing.assert_close(task.loss.of_samples(*batches).flatten(), expected)
        (slope,) = torch.autograd.grad(expected.sum(), outputs)
        torch.testing.assert_close(task.loss.slope(*batches).flatten(0, 1), slope)


@pytest.mark.parametrize("name", ["balanced_accuracy", "f1", "recall(3)", "auc", "average_precision", "rmse"])
def test_climbing_the_harm_makes_the_metric_worse(name):
    labels = TARGETS if name == "rmse" else FOUR
    task = Task(data(labels), "mse" if name == "rmse" else "cross_entropy", name)
    truth = torch.tensor(task.dataset.scaled_labels(labels))
    outputs = (
        truth[:, None] + torch.tensor(INPUTS[:, :1]) if name == "rmse" else torch.tensor(fair_logits(FOUR))
    )
    slope = task.harm.slope(outputs, truth)
    change = score(task, (outputs + slope / slope.abs().max()).numpy()) - score(task, outputs.numpy())
    assert change < 0 if task.metric.higher_is_better else change > 0


def test_the_harm_to_a_ranking_ignores_the_threshold_as_the_auc_does():
    harm = Task(data(TWO), metric="auc").harm
    logits = torch.tensor(fair_logits(TWO))
    labels = torch.tensor(TWO)
    moved = 3 * logits + torch.tensor([0, 5])
    torch.testing.assert_close(harm.of_samples(moved, labels), harm.of_samples(logits, labels))
    assert harm.slope(logits, 0 * labels).abs().min() > 0


@pytest.mark.parametrize(
    ("dataset", "loss", "metric", "message"),
    [
        (
            data(FOUR),
            "cross_entropy",
            "rmse",
            "rmse is for regression, and the labels of made up are classes",
        ),
        (data(TARGETS), "mse", "auc", "auc is for classification"),
        (data(FOUR), "binary_cross_entropy", "auc", "needs two classes, and made up has 4"),
        (data(FOUR), "cross_entropy(weights=[1, 2])", "auc", "a weight for each of the 4 classes"),
        (data(FOUR, ANIMALS), "cross_entropy", "recall(cats)", "Did you mean 'cat'"),
        (
            data(FOUR, ANIMALS, FOUR[FOUR != 2]),
            "cross_entropy",
            "f1",
            "test set .* no sample of the class 'Cat'",
        ),
        (
            data(np.arange(50) // 49),
            "cross_entropy",
            "auc",
            "training set .* only one sample of the class '1'",
        ),
    ],
)
def test_what_does_not_fit_is_refused_with_the_cause(dataset, loss, metric, message):
    with pytest.raises(ValueError, match=message):
        Task(dataset, loss, metric)


def test_every_seeds_validation_set_holds_the_rare_class_and_no_client_shares_it():
    labels = (np.arange(200) < 4).astype(np.int64)
    for seed in range(10):
        setting = Setting(model="mlp(hidden=[2])", clients=5, byzantine=1, f=1, root_samples=10, metric="auc")
        federation = Federation(data(labels), setting, seed)
        assert federation.validation[1].bincount().tolist() == [19, 1]
        assert sorted(np.concatenate([federation.validation_indices, *federation.shards])) == list(range(200))


def test_a_regression_is_split_and_flipped_by_its_targets():
    dataset = data(TARGETS)
    assert (dataset.train_classes == np.digitize(TARGETS, np.quantile(TARGETS, np.arange(1, 10) / 10))).all()
    task = {"loss": "mse", "metric": "rmse", "split": str(Split.parse("classes(1)"))}
    federation = Federation(dataset, Setting(clients=10, byzantine=2, f=2, root_samples=20, **task), 0)
    ranges = sorted((TARGETS[shard].min(), TARGETS[shard].max()) for shard in federation.shards[:-1])
    assert (np.diff(np.ravel(ranges)) >= 0).all()
    inputs, clean = federation.batch(np.arange(10), 0, 0)
    torch.testing.assert_close(
        Poisoning.parse("flipped_labels").apply(inputs, clean, federation.task)[1], -clean
    )
