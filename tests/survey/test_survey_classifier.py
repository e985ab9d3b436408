import pickle

import numpy as np
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from survey_samples import LABELS, NAMES, SENSITIVE, people

import cllbench
from cllbench import ConcealedLabelClassifier, Design, certify, conceal
from cllbench.data.features.scaling import ScalingRule
from cllbench.methods.registry import METHODS
from cllbench.training import fitting
from cllbench.training.metrics import calibration_error
from cllbench.training.recipe import FitOptions

FRAME, Y = people(600)
X = FRAME[["sleep", "pain"]].to_numpy()
SURVEY = conceal(Y, K=3, L=2, seed=0)
NEW, NEW_Y = people(1000, seed=1)
NEW_X = NEW[["sleep", "pain"]].to_numpy()

CANNOT_APPLY = {
    "check_classifiers_classes": "the classes come from K, since the answers never name the sensitive one",
    **dict.fromkeys(
        ("check_classifiers_train", "check_estimator_sparse_array", "check_estimator_sparse_matrix"),
        "it expects one column of probabilities for each distinct answer",
    ),
}


def quick(K=3, L=2, **options):
    return ConcealedLabelClassifier(K, L, **{"epochs": 30, "lr": 0.03, "width": 16} | options)


# At L = K every answer is the true class, so the checks' ordinary labels are valid answers.
@parametrize_with_checks([quick(9, 9, epochs=8, lr=0.1)], expected_failed_checks=lambda _: CANNOT_APPLY)
@pytest.mark.filterwarnings("ignore:no row answers")
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_what_the_inapplicable_checks_would_have_checked():
    fitted = quick().fit(X, SURVEY.answers)
    for method in (fitted.predict, fitted.predict_proba, lambda rows: fitted.score(rows, SURVEY.answers)):
        with pytest.raises(ValueError, match=r"X has 1 features, but .* is expecting 2"):
            method(X[:, :1])
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        quick().fit(X, SURVEY.answers[1:])


@pytest.mark.parametrize("model", ["mlp", "linear"])
@pytest.mark.parametrize("shown", [SURVEY.shown, None])
def test_it_learns_the_class_that_no_answer_names(model, shown):
    fitted = quick(model=model, epochs=60).fit(X, SURVEY.answers, shown)
    assert fitted.method_ == "cllbench"
    predicted, probabilities = fitted.predict(NEW_X), fitted.predict_proba(NEW_X)
    assert np.mean(predicted == NEW_Y) > 0.9 and np.mean(predicted[NEW_Y == 3] == 3) > 0.8
    np.testing.assert_array_equal(probabilities.argmax(1), predicted)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert probabilities.min() >= 0


@pytest.mark.parametrize("method", [name for name in METHODS if name != "supervised"])
def test_the_exported_network_is_the_one_that_was_selected(method, monkeypatch):
    chosen, best_trial = [], fitting.best_trial
    monkeypatch.setattr(fitting, "best_trial", lambda trials: chosen.append(best_trial(trials)) or chosen[0])
    options = FitOptions(method=method, epochs=3, width=8)
    features = X.astype(np.float32)
    predictor = fitting.fit_predictor(features, SURVEY, options, 0).predictor
    rows = fitting.held_out(len(X), 0.2, 0, "validation")[1]
    scores = predictor.scores(features[rows])
    error = certify(scores.argmax(1), SURVEY[rows]).error
    logs = torch.tensor(np.log(predictor.probabilities(scores)))
    loss = cllbench.likelihood_loss(
        logs, torch.tensor(SURVEY.answers[rows]), torch.tensor(SURVEY.shown[rows])
    )
    assert loss.item() == pytest.approx(min(chosen[0].curves["validation_loss"]), abs=1e-3)
    assert error == pytest.approx(min(1, chosen[0].validation_error))


def test_probabilities_are_calibrated_on_a_table_that_can_be_memorised():
    random = np.random.default_rng(0)
    features = random.normal(size=(6000, 30))
    y = (np.c_[features[:, :3], np.zeros(6000)] + random.gumbel(size=(6000, 4))).argmax(1)
    fitted = quick(width=64, method="likelihood").fit(features[:1500], conceal(y[:1500], K=3, L=2, seed=0))
    probabilities = fitted.predict_proba(features[1500:])
    assert calibration_error(probabilities.max(1), probabilities.argmax(1) == y[1500:]) < 0.05


def test_the_classifier_keeps_sets_of_every_size():
    labels = conceal(Y, K=3, L=[1, 2], seed=0)
    with pytest.warns(UserWarning, match="unequal size.*All are used"):
        fitted = quick(epochs=2).fit(X, labels.answers, labels.shown)
    expected = quick(L=[1, 2], epochs=2).fit(X, cllbench.ConcealedLabels(labels.answers, shown=labels.shown))
    np.testing.assert_array_equal(fitted.predict_proba(X), expected.predict_proba(X))


def test_the_answers_may_be_called_y():
    fitted = quick(epochs=1).fit(X, y=SURVEY.answers)
    expected = quick(epochs=1).fit(X, answers=SURVEY.answers).score(X, answers=SURVEY.answers)
    assert fitted.score(X, y=SURVEY.answers) == expected
    with pytest.raises(ValueError, match="give only one"):
        fitted.score(X, SURVEY.answers, answers=SURVEY.answers)


def test_a_fit_that_is_refused_leaves_the_last_model_whole():
    fitted = quick(epochs=1).fit(FRAME, SURVEY)
    before = fitted.predict_proba(NEW)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        fitted.fit(FRAME.iloc[:, ::-1], SURVEY[1:])
    np.testing.assert_array_equal(fitted.predict_proba(NEW), before)


def test_cross_val_predict_gives_probabilities_for_numbers_and_a_cause_for_names():
    assert cross_val_predict(quick(epochs=1), X, SURVEY.answers, cv=2, method="predict_proba").shape == (
        600,
        4,
    )
    answers = np.array([*LABELS, "none"])[SURVEY.answers]
    with pytest.raises(ValueError, match="cross_val_predict"):
        cross_val_predict(quick(LABELS), X, answers, cv=2, method="predict_proba")


def test_names_and_numbers_train_the_same_model():
    numbered = quick().fit(FRAME, SURVEY)
    answers = np.where(SURVEY.answers == 3, "None of these", NAMES[SURVEY.answers])
    named = quick(LABELS, sensitive=SENSITIVE).fit(FRAME, answers, [NAMES[:3][row] for row in SURVEY.shown])
    assert named.classes_.tolist() == NAMES.tolist()
    np.testing.assert_array_equal(named.predict(NEW), NAMES[numbered.predict(NEW)])
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(named)).predict_proba(NEW), numbered.predict_proba(NEW)
    )


def test_tensors_and_the_units_of_a_column_change_nothing():
    expected = quick().fit(X, SURVEY).predict_proba(NEW_X)
    fitted = quick().fit(
        torch.tensor(X * [1024, 1]), torch.tensor(SURVEY.answers), torch.tensor(SURVEY.shown)
    )
    np.testing.assert_allclose(fitted.predict_proba(NEW_X * [1024, 1]), expected, atol=1e-5)


def test_one_hot_columns_do_not_pass_for_pixels():
    random = np.random.default_rng(0)
    assert ScalingRule.of(random.integers(0, 17, (500, 8)) / 16).shared
    assert not ScalingRule.of(np.c_[random.integers(0, 2, (500, 8)), random.random(500) / 1000]).shared


def test_non_responses_ids_and_answers_are_left_out():
    answers = np.where(np.arange(600) < 50, np.nan, SURVEY.answers)
    with pytest.warns(UserWarning) as caught:
        fitted = quick().fit(FRAME.assign(id=range(600), answer=answers), answers, SURVEY.shown)
    assert len(caught) == 3
    expected = quick().fit(FRAME[50:], SURVEY[50:]).predict_proba(NEW)
    np.testing.assert_array_equal(fitted.predict_proba(NEW.assign(id=0, answer=0)), expected)


def test_a_margin_function_without_shown_sets_still_takes_the_paper_s_method():
    assert quick(phi="logistic", epochs=1).fit(X, SURVEY.answers).method_ == "cl-relu"


@pytest.mark.parametrize("with_shown", [True, False])
def test_score_is_unbiased_for_the_true_accuracy(with_shown):
    fitted = quick(epochs=1).fit(X, SURVEY)
    # Every row meets each of the three possible sets once, so the mean is the exact expectation.
    shown, y = np.repeat(~np.eye(3, dtype=bool), len(NEW_Y), axis=0), np.tile(NEW_Y, 3)
    answers = np.where(np.pad(shown, ((0, 0), (0, 1)))[np.arange(len(y)), y], y, 3)
    accuracy = np.mean(fitted.predict(NEW_X) == NEW_Y)
    assert accuracy < 0.95
    assert fitted.score(np.tile(NEW_X, (3, 1)), answers, shown if with_shown else None) == pytest.approx(
        accuracy
    )


@pytest.mark.parametrize("routing", [True, False])
def test_a_grid_search_over_a_pipeline_gives_each_fold_its_shown_sets(routing):
    pipeline, folds = make_pipeline(StandardScaler(), quick()), KFold(2)
    search = GridSearchCV(
        pipeline, {"concealedlabelclassifier__epochs": [1, 30]}, cv=folds, error_score="raise"
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(
            X, SURVEY.answers, **{"shown" if routing else "concealedlabelclassifier__shown": SURVEY.shown}
        )
    train, test = next(folds.split(X))
    scaler = StandardScaler().fit(X[train])
    by_hand = clone(quick(epochs=1)).fit(scaler.transform(X[train]), SURVEY[train])
    score = by_hand.score(
        scaler.transform(X[test]), SURVEY.answers[test], SURVEY.shown[test] if routing else None
    )
    assert search.cv_results_["split0_test_score"][0] == score
    assert search.best_estimator_[-1].method_ == "cllbench"
    assert np.mean(search.predict(NEW_X) == NEW_Y) > 0.9


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"L": 4}, [SURVEY.answers], "L must be a whole number in 1..K"),
        ({"L": 1}, [SURVEY], "has K=3 and L=1"),
        ({}, [SURVEY.answers + 1], r"answers must be whole numbers in 0\.\.3"),
        ({}, [SURVEY.answers, SURVEY.shown[::-1]], r"row \d+: the answer '\d' was not shown"),
        ({}, [SURVEY.answers, SURVEY.shown[:, :2]], r"shown must have shape \(n, K\)"),
        ({"method": "scl-nl"}, [SURVEY.answers], "needs the shown sets"),
        ({"method": "cl", "phi": "sqare"}, [SURVEY.answers], "Did you mean 'square'"),
        ({"K": ["a", "none", "c"]}, [SURVEY.answers], "the class 'none'"),
        ({"design": Design(3, 2, careless=0.1)}, [SURVEY], "has Design.*careless=0.1.*but was given"),
        ({"design": Design(4, 2)}, [SURVEY.answers], "K is 3 here"),
        ({"design": Design(3, 1)}, [SURVEY.answers], "L is 2 here"),
        ({"lr": -1}, [SURVEY.answers], "lr must be"),
    ],
)
def test_bad_input_raises_a_value_error(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(X, *arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sets", [{"L": [1, 2]}, {"L": 1, "chances": [0.2, 0.3, 0.5]}], ids=str)
def test_a_general_design_may_be_stated_or_come_with_the_labels(sets):
    frame, y = people(4000)
    labels = conceal(y, K=3, evasive=0.2, careless=0.2, seed=0, **sets)
    options = {"epochs": 20, "lr": 0.03, "model": "linear", "method": "likelihood"}
    stated = clone(ConcealedLabelClassifier(design=labels.design, **options)).fit(
        frame, labels.answers, labels.shown
    )
    brought = ConcealedLabelClassifier(3, sets["L"], **options).fit(frame, labels)
    np.testing.assert_array_equal(stated.predict_proba(NEW), brought.predict_proba(NEW))
    assert np.mean(stated.predict(NEW) == NEW_Y) > 0.93
    estimate = brought.score(frame, labels.answers, labels.shown)
    assert estimate == pytest.approx(1 - certify(brought.predict(frame), labels).error, abs=0.02)
    assert estimate == pytest.approx(np.mean(brought.predict(frame) == y), abs=0.06)


def test_sizes_that_were_read_from_a_sheet_need_only_be_among_those_stated():
    drawn = conceal(Y, K=3, L=[1, 2], seed=0)
    first, second = (
        cllbench.ConcealedLabels(part.answers, shown=part.shown) for part in (drawn[:400], drawn[400:])
    )
    assert first.L != second.L
    assert quick(L=[1, 2]).fit(X[:400], first).score(X[400:], second) > 0.7


def test_the_modules_are_the_functions():
    outputs = torch.randn(600, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    answers, shown = torch.tensor(SURVEY.answers), torch.tensor(SURVEY.shown)
    settings = {"L": 2, "phi": "logistic", "correction": "abs"}
    for module, function in (
        (
            cllbench.ConcealedRisk(**settings)(outputs, answers),
            cllbench.concealed_risk(outputs, answers, **settings),
        ),
        (
            cllbench.LikelihoodLoss()(outputs, answers, shown),
            cllbench.likelihood_loss(outputs, answers, shown),
        ),
    ):
        assert module == function
        assert torch.equal(*(torch.autograd.grad(loss, outputs)[0] for loss in (module, function)))
