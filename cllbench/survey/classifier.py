"""A scikit-learn classifier that trains, selects and scores on concealed labels alone."""

import copy
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from cllbench import compat
from cllbench.data.features.columns import (
    Kind,
    candidate_features,
    column_kind,
    feature_warnings,
    fit_encoder,
)
from cllbench.data.features.encoding import Encoder, dense, feature_array, is_listing
from cllbench.data.features.media import PICTURE_COLUMN, Pictures, models_for
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.table import Table, as_text
from cllbench.errors import InputError
from cllbench.mechanism.design import Design, stated_design
from cllbench.mechanism.labels import ConcealedLabels, as_array, class_codes, error_terms
from cllbench.mechanism.waves import Waves
from cllbench.messages import warn_caller
from cllbench.survey.assumptions import tested_assumptions
from cllbench.survey.classes import Classes
from cllbench.survey.columns import is_response
from cllbench.survey.estimates import checked_sample
from cllbench.survey.features import leak_free_inputs, pruned_encoder
from cllbench.survey.responses import NO_RESPONSE, Responses, answer_codes, shown_matrix, usable_responses
from cllbench.survey.screening import auc_estimate
from cllbench.training.fitting import fit_predictor
from cllbench.training.recipe import FitOptions

_K, _L, _DEFAULTS = 9, 1, FitOptions()
_RECODED = (
    '. If cross_val_predict(method="predict_proba") has recoded the names, give K as a number and the '
    "answers as 0..K"
)


class ConcealedLabelClassifier(ClassifierMixin, BaseEstimator):
    """Learns all K+1 classes from answers that never name the sensitive one.

    Args:
        K: the number of insensitive classes, which are then 0..K-1, with K for both the answer "none" and
            the sensitive class. Or their names, and answers are then names or "none".
        L: how many labels each row was shown, or a list of equally likely sizes.
        design: a `Design`, in place of L and of K as a number. `ConcealedLabels` bring their own.
        sensitive: with names, what the sensitive class is called. `K` may list it or leave it out.
        method: "auto" takes "cllbench", or "cl-relu" if `phi` names a margin function and no set is given.
            For trees it takes "likelihood", or "forward" without shown sets.
        phi: the margin function, for a one-vs-rest method.
        model: "mlp", with one hidden layer of `width` units; "linear"; "trees"; or a registered model.
            Given several, as in "trees,mlp", the validation rows choose.
        lr: one learning rate, or several to choose among. At the default, trees take 0.1.
        scaling: "columns" standardises each feature, and "shared" divides all by one number. "auto" takes
            "shared" where most features span the same range, as pixels do.
        validation_fraction: the share of rows held out to choose the rate, the epoch and the temperature.

    The arguments from `ignore` on say how to read a data frame, texts or pictures. They are as the flags of
    `cllbench fit`.

    Attributes:
        classes_: the insensitive classes in the order given, then the sensitive one.
        model_: the trained model. `method_`, `lr_`, `epoch_` and `params_` say what was chosen for it.
    """

    # With metadata routing on, `shown` reaches each fold without a call to `set_fit_request`.
    __metadata_request__fit: ClassVar = {"answers": UNUSED, "shown": True}
    __metadata_request__score: ClassVar = {"answers": UNUSED, "shown": True}

    _encoder: Encoder | None

    def __init__(
        self,
        K: int | Sequence[Any] = _K,
        L: float | Sequence[int] = _L,
        *,
        design: Design | None = None,
        sensitive: Any = None,
        method: str = _DEFAULTS.method,
        phi: str | None = _DEFAULTS.phi,
        model: str | Sequence[str] = _DEFAULTS.model[0],
        width: int = _DEFAULTS.width,
        epochs: int = _DEFAULTS.epochs,
        lr: float | Sequence[float] = _DEFAULTS.lr,
        batch_size: int = _DEFAULTS.batch_size,
        weight_decay: float = _DEFAULTS.weight_decay,
        scaling: str = _DEFAULTS.scaling,
        validation_fraction: float = _DEFAULTS.validation_fraction,
        device: str = _DEFAULTS.device,
        random_state: Any = 0,
        ignore: Any = None,
        categorical: Any = None,
        missing: Any = None,
        text: Any = None,
        encoder: Any = None,
        image_size: Any = None,
        encoder_prefix: str | None = None,
        fine_tune: bool = False,
    ) -> None:
        self.K, self.L, self.design, self.sensitive = K, L, design, sensitive
        self.method, self.phi, self.model, self.width = method, phi, model, width
        self.epochs, self.lr, self.batch_size, self.weight_decay = epochs, lr, batch_size, weight_decay
        self.scaling, self.validation_fraction = scaling, validation_fraction
        self.device, self.random_state = device, random_state
        self.ignore, self.categorical, self.missing = ignore, categorical, missing
        self.text, self.encoder, self.image_size = text, encoder, image_size
        self.encoder_prefix, self.fine_tune = encoder_prefix, fine_tune

    def fit(self, X: Any, y: Any = None, shown: Any = None, *, answers: Any = None) -> Self:
        """Train on features X, and on y: (n,) answers or `ConcealedLabels`. `answers` is another name for y.

        X is an array, a sparse matrix, a data frame, or a list of texts or of pictures' files.
        `shown` is (n, K) booleans, or each row's shown names. A missing answer is a non-response. A
        column that is found to give the shown set or the answer away is named in a warning, and not used.
        """
        # A copy is trained, so that a fit that fails leaves the last model whole.
        trained = copy.copy(self)
        trained._fit(X, _given_answers(y, answers), shown)
        self.__dict__ = trained.__dict__
        return self

    def predict(self, X: Any) -> np.ndarray:
        codes = self._scores(X).argmax(1)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (n, K+1) probabilities, in the order of `classes_`, calibrated on the validation rows."""
        scores = self._scores(X)
        return self._predictor.probabilities(scores)

    def score(
        self, X: Any, y: Any = None, shown: Any = None, sample_weight: Any = None, *, answers: Any = None
    ) -> float:
        """Estimate the accuracy on the true labels without bias, from rows that `fit` did not see.

        It is not cut to [0, 1], so that folds average without bias. `shown` makes it less noisy.
        """
        predicted = self._scores(X).argmax(1)
        responses = self._responses(_given_answers(y, answers), shown, len(predicted), self._fitted_design)
        errors = error_terms(predicted[responses.rows], responses.labels)
        return 1 - float(np.average(errors, weights=_weights(sample_weight, len(predicted), responses)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.LATER_CLASSIFIER_ATTRIBUTES | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, answers: Any, shown: Any) -> None:
        options = FitOptions.of(vars(self))
        self._classes, self._numbered = self._stated_classes(), not _is_list(self.K)
        features, table = self._features(X, reset=True)
        responses = self._responses(answers, shown, len(features), None)
        for warning in filter(None, tested_assumptions(responses.labels, self._classes).values()):
            warn_caller(warning)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        features = features[responses.rows]
        inputs = leak_free_inputs(features, self._encoder, Waves.of(responses.labels), warn_caller)
        if not inputs.any():
            raise InputError("every feature gives the responses away, so there is nothing to train on")
        for warning in feature_warnings(features, self._encoder):
            warn_caller(warning)
        encoder = pruned_encoder(self._encoder, inputs) if self._encoder else None
        items = _tuned_items(encoder or Encoder(), X, table, responses.rows) if options.fine_tune else ()
        fitted = fit_predictor(
            features.compress(inputs, axis=1), responses.labels, options, seed, encoder=encoder, items=items
        )
        if self._encoder and fitted.encoder and options.fine_tune:
            self._encoder = self._encoder.fine_tuned(fitted.encoder.tuned_weights)
        self._inputs = inputs
        self.classes_ = self._class_values()
        self.method_, self.lr_, self.epoch_ = fitted.method, fitted.lr, fitted.epoch
        self.model_, self.params_ = fitted.model, dict(fitted.params)
        self._predictor, self._fitted_design = fitted.predictor, responses.labels.design

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "classes_")
        return self._predictor.scores(self._features(X, reset=False)[0][:, self._inputs])

    def _stated_classes(self) -> Classes:
        K: Any = self.K
        if _is_list(K):
            return Classes.named(map(str, K), None if self.sensitive is None else str(self.sensitive))
        K = self._stated_design(K).K
        if self.sensitive not in (None, K):
            raise InputError(f"with K = {K} the sensitive class is {K}; to name another, give K as names")
        return Classes.numbered(K)

    def _stated_design(self, K: int) -> Design:
        if self.design is None:
            return Design(K, self.L)
        # Beside a design, the defaults of K and L say nothing.
        return stated_design(
            None if K == _K else K, None if np.array_equal(self.L, _L) else self.L, self.design
        )

    def _class_values(self) -> np.ndarray:
        """Return the classes as the caller wrote them, so that numbers stay numbers."""
        if not isinstance(self.K, Iterable):
            return np.arange(self._classes.K + 1)
        values = [name for name in self.K if self._classes.code(name) != self._classes.K]
        values.append(self._classes.sensitive if self.sensitive is None else self.sensitive)
        return np.array(values, dtype=None if all(isinstance(v, Integral) for v in values) else object)

    def _features(self, X: Any, *, reset: bool) -> tuple[np.ndarray, Table | None]:
        """Return the features, and the table that they were read from, if there was one."""
        X, reading = dense("X", X), Reading.of(vars(self))
        if reset:
            self._encoder = _image_encoder(X, reading, self.device)
            if self._encoder is None and not isinstance(X, pd.DataFrame):
                X, reading = _as_frame(X, reading)
        if self._encoder and not isinstance(X, pd.DataFrame):
            features = self._encoder.encode_values(X, warn_caller, self.device)
            if features is not None:
                return features, None
        if not (isinstance(X, pd.DataFrame) if reset else self._encoder):
            X = validate_data(
                self, X, reset=reset, dtype=(np.float64, np.float32), ensure_all_finite="allow-nan"
            )
            if (np.abs(X) > np.finfo(np.float32).max).any():
                raise InputError("X holds a value that is too large for float32")
            return X, None
        if not isinstance(X, pd.DataFrame) and np.ndim(X) != 2:
            raise InputError(f"X must have shape (n, d), got {np.shape(X)}")
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        table = Table(pd.DataFrame(X).set_axis(list(map(str, names)), axis=1), "X")
        if len(table) == 0 or table.frame.columns.has_duplicates:
            raise InputError("X needs at least one row, and a different name for each column")
        if self._encoder is None:
            for name in filter(is_response, table.headings):
                warn_caller(f"X: column {name!r} holds answers or shown labels, so it is not a feature")
            headings = [name for name in table.headings if not is_response(name)]
            headings = candidate_features(table, headings, reading, warn_caller)
            self._encoder = fit_encoder(table, headings, warn_caller, reading, self.device)
        return self._encoder.encode(table, warn_caller, self.device), table

    def _responses(self, answers: Any, shown: Any, n: int, fitted: Design | None) -> Responses:
        """Bare answers go by the `fitted` design, if there is one yet."""
        classes = self._classes
        stated = stated_design(classes.K, None, self._stated_design(classes.K))
        if isinstance(answers, ConcealedLabels):
            design = answers.design
            if fitted is None and self.design not in (None, design):
                raise InputError(f"the classifier has {stated}, but was given {answers}")
            # Sizes that were read from a sheet vary by chance, so they need only be among those stated.
            if design.K != stated.K or not (design.L == stated.L or {*design.sizes} <= {*stated.sizes}):
                L = list(stated.sizes) if len(stated.sizes) > 1 else stated.L
                raise InputError(f"the classifier has K={stated.K} and L={L}, but was given {answers}")
            codes, shown = as_array(answers.answers), answers.shown if shown is None else shown
        else:
            design, codes = fitted or stated, _codes(answers, classes, self._numbered)
        _one_a_row(codes, "answers", n)
        sets = None if shown is None else _one_a_row(_sets(shown, classes), "shown sets", n)
        binding = isinstance(answers, ConcealedLabels) or bool(fitted or self.design)
        return usable_responses(codes, sets, classes, design, _row, warn_caller, binding=binding)


def sensitive_auc(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Estimate the sensitive class's AUC from concealed labels. Give it to scikit-learn as `scoring`.

    `y` is `ConcealedLabels`. A `ConcealedLabelClassifier`, also in a pipeline, takes bare answers too.
    With `ConcealedLabels`, give `cv=KFold(...)` and not a number, as scikit-learn cannot stratify by them.
    The estimate is not cut to [0, 1], so that folds average. It is NaN if no row seems to be sensitive.
    """
    scores, last = estimator.predict_proba(X)[:, -1], estimator
    while hasattr(last, "best_estimator_") or isinstance(last, Pipeline):
        last = last[-1] if isinstance(last, Pipeline) else last.best_estimator_
    if isinstance(y, ConcealedLabels):
        responses = Responses(y, _one_a_row(np.arange(len(y)), "answers", len(scores)))
    elif isinstance(last, ConcealedLabelClassifier):
        responses = last._responses(y, None, len(scores), last._fitted_design)
    else:
        raise InputError("only a ConcealedLabelClassifier can read bare answers: give ConcealedLabels as y")
    sample = checked_sample(responses.labels, None, _weights(sample_weight, len(scores), responses), 0.05)
    if np.isnan(auc := auc_estimate(sample, scores[responses.rows])):
        warn_caller("the sensitive share of these rows is not estimated within (0, 1), so they give no AUC")
    return auc


def _given_answers(y: Any, answers: Any) -> Any:
    if y is None and answers is None:
        raise InputError("this estimator requires y to be passed, but the target y is None: give answers")
    if y is not None and answers is not None:
        raise InputError("y and answers are two names for one argument: give only one")
    return answers if y is None else y


def _image_encoder(X: Any, reading: Reading, device: str) -> Encoder | None:
    """Return the encoder for an array of images that is to be resized or encoded."""
    if not (reading.encoder or reading.image_size) or is_listing(X) or np.ndim(X) < 3:
        return None
    model = models_for(["pictures"], reading, "X").get("pictures")
    return Encoder(pictures=Pictures.of_arrays(feature_array("X", X), reading.image_size, model, device))


def _tuned_items(encoder: Encoder, X: Any, table: Table | None, rows: np.ndarray) -> list[Any]:
    """Return the texts or pictures of these rows. Where there is no table, X is an array of pictures."""
    encoder.tuned_medium("X")
    return encoder.tuned_items(table.rows(rows)) if table is not None else list(feature_array("X", X)[rows])


def _as_frame(X: Any, reading: Reading) -> tuple[Any, Reading]:
    """A list of texts or files is a frame of one column. An array's columns go by their numbers."""
    if not is_listing(X):
        return X if reading == AS_WRITTEN else pd.DataFrame(X), reading
    frame = pd.DataFrame({PICTURE_COLUMN: list(X)})
    if not reading.text and column_kind(Table(frame, "X"), PICTURE_COLUMN) is Kind.PICTURES:
        return frame, reading
    name = reading.text[0] if reading.text else "text"
    return frame.set_axis([name], axis=1), reading.model_copy(update={"text": (name,)})


def _is_list(K: Any) -> bool:
    return isinstance(K, Iterable) and not isinstance(K, str | set | frozenset)


def _codes(answers: Any, classes: Classes, numbered: bool) -> np.ndarray:
    # Text goes in as objects, or NumPy would turn a NaN beside it into the word "nan".
    values = np.array(answers, dtype=object) if isinstance(answers, list | tuple) else as_array(answers)
    column = pd.Series(column_or_1d(values, warn=True)).infer_objects()
    if numbered and column.dtype.kind in "biuf":
        if (column % 1 > 0).any():
            raise InputError(f"answers must be whole numbers in 0..{classes.K}, but these are continuous")
        return np.where(column.isna(), NO_RESPONSE, class_codes(column.fillna(0), classes.K, "answers"))
    text = as_text(column).replace(classes.sensitive, "none") if numbered else as_text(column)
    return answer_codes(text, classes, _row, _RECODED if column.dtype.kind in "iu" else "")


def _sets(shown: Any, classes: Classes) -> np.ndarray:
    """Return (n, K) booleans, from such a matrix or from each row's names."""
    rows = np.array(shown, dtype=object) if isinstance(shown, list | tuple) else as_array(shown)
    if rows.ndim not in (1, 2):
        raise InputError(f"shown must have shape (n, K) = (n, {classes.K}), got {rows.shape}")
    if rows.ndim == 2:
        kind = pd.api.types.infer_dtype(rows.ravel())
        flags = kind in ("integer", "floating") and rows.shape[1] > 1 and np.isin(rows, (0, 1)).all()
        if kind == "boolean" or flags:
            if rows.shape[1] != classes.K:
                raise InputError(f"shown must have shape (n, K) = (n, {classes.K}), got {rows.shape}")
            return rows.astype(bool)
    cells = (row if isinstance(row, Iterable) and not isinstance(row, str) else [row] for row in rows)
    names = [[str(name) for name in row if not pd.isna(name) and str(name).strip()] for row in cells]
    return shown_matrix(names, classes, _row)


def _weights(sample_weight: Any, n: int, responses: Responses) -> np.ndarray | None:
    """Keep the weights of those of the n rows that hold a response."""
    if sample_weight is None:
        return None
    return _one_a_row(column_or_1d(sample_weight), "weights", n)[responses.rows]


def _one_a_row(values: np.ndarray, what: str, n: int) -> np.ndarray:
    if len(values) != n:
        raise InputError(
            f"inconsistent numbers of samples: X has {n} rows, but there are {len(values)} {what}"
        )
    return values


def _row(row: int) -> str:
    return f"row {row}"
