"""How often `screen` covers, and its assured threshold reaches its recall, in surveys drawn from a table.

    python bench/survey_screening.py nhanes.csv --sensitive depressed [--surveys 500]

The score is a logistic regression's, fitted once to the true labels. Each survey draws rows with replacement
and conceals them at L = 2, and the truth is the table's own value. Where the shown sets are recorded, the
same regression is the guide model. The intervals of recall, precision and specificity are those at the
estimated threshold.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from survey_estimates import labelled

from cllbench import ConcealedLabels, conceal, screen

RECALL = 0.8


def judged(found, scores: np.ndarray, sensitive: np.ndarray, auc: float) -> dict[str, float]:
    point, flagged = found.points.iloc[0], scores >= found.threshold
    truths = {
        "recall": flagged[sensitive].mean(),
        "precision": sensitive[flagged].mean(),
        "specificity": 1 - flagged[~sensitive].mean(),
    }
    bins = [
        lower <= sensitive[(lowest <= scores) & (scores <= highest)].mean() <= upper
        for lowest, highest, lower, upper in found.calibration[["lowest", "highest", "lower", "upper"]].values
    ]
    assured = scores >= found.assured_threshold
    return {
        "AUC": found.auc_lower <= auc <= found.auc_upper,
        **{name: point[f"{name}_lower"] <= truth <= point[f"{name}_upper"] for name, truth in truths.items()},
        "calibration": np.mean(bins),
        "assured reaches": assured[sensitive].mean() >= RECALL,
        "too few": any("too few" in warning for warning in found.warnings),
        "estimate flags over half": flagged.mean() > 0.5,
        "its recall is under 70%": truths["recall"] < 0.7,
        "median flagged": flagged.mean(),
        "median flagged, assured": assured.mean(),
        "median AUC": found.auc,
        "median width": found.auc_upper - found.auc_lower,
        "median AP": found.average_precision,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of screening's intervals.")
    parser.add_argument("data")
    parser.add_argument("--sensitive", required=True)
    parser.add_argument("--surveys", type=int, default=500)
    arguments = parser.parse_args()
    X, y, K = labelled(arguments.data, arguments.sensitive)
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=1000))
    guide, sensitive = model.fit(X, y).predict_proba(X).astype(float), y == K
    scores, random = guide[:, K], np.random.default_rng(0)
    auc, needed = (
        roc_auc_score(sensitive, scores),
        np.mean(scores >= np.quantile(scores[sensitive], 1 - RECALL)),
    )
    print(
        f"True AUC {auc:.3f}, AP {average_precision_score(sensitive, scores):.3f}; {needed:.1%} need "
        "flagging."
    )
    warnings.simplefilter("ignore")
    for index, (n, recorded, careless) in enumerate(product((2000, 9000), (True, False), (0, 0.05))):
        results: dict[float | None, list] = {None: [], sensitive.mean(): []}
        for _ in range(arguments.surveys):
            rows = random.integers(len(y), size=n)
            labels = conceal(y[rows], K=K, L=2, careless=careless, seed=int(random.integers(2**63)))
            labels = labels if recorded else ConcealedLabels(labels.answers, design=labels.design)
            for known, kept in results.items():
                found = screen(
                    scores[rows], labels, pilot=guide[rows] if recorded else None, known_share=known
                )
                kept.append(judged(found, scores, sensitive, auc))
        for known, kept in results.items():
            frame = pd.DataFrame(kept).astype(float)
            if not index and known is None:
                print(f"| rows | shown sets | careless | share known | {' | '.join(frame)} |")
                print("|" + "--:|" * (4 + frame.shape[1]))
            figures = (frame[name].median() if "median" in name else frame[name].mean() for name in frame)
            cells = f"{n:,}", recorded, f"{careless:.0%}", known is not None, *(f"{x:.1%}" for x in figures)
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
