"""The accuracy of `ConcealedLabelClassifier` at its defaults, by method, on the true labels of unseen rows.

    python bench/survey_classifier.py [--data digits] [--L 1] [--seeds 20] [--method forward,likelihood]

Each seed draws its own 80/20 split and answers, which all methods share. The last class is sensitive.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from cllbench import ConcealedLabelClassifier, conceal
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.report.sections.comparison import t_half_width


def mean_and_interval(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {t_half_width(pd.Series(values)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description="The classifier's accuracy, by method.")
    parser.add_argument("--data", default="digits")
    parser.add_argument("--label")
    parser.add_argument("--L", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--method", default="auto", help="separated by commas")
    parser.add_argument("--no-shown", action="store_true", help="train and select on the answers alone")
    arguments = parser.parse_args()
    data, methods = load_dataset(arguments.data, arguments.label), arguments.method.split(",")
    K, L = len(data.classes) - 1, arguments.L

    accuracy = np.zeros((len(methods), arguments.seeds))
    for seed in range(arguments.seeds):
        X, X_test, y, y_test = train_test_split(data.features, data.labels, test_size=0.2, random_state=seed)
        labels = conceal(y, K=K, L=L, seed=seed)
        for index, method in enumerate(methods):
            classifier = ConcealedLabelClassifier(K, L, method=method, random_state=seed)
            classifier.fit(X, labels.answers, None if arguments.no_shown else labels.shown)
            accuracy[index, seed] = 100 * np.mean(classifier.predict(X_test) == y_test)
    print(f"accuracy (%), mean and 95% t interval over {arguments.seeds} seeds")
    for index, method in enumerate(methods):
        paired = f"   less {methods[0]}: {mean_and_interval(accuracy[index] - accuracy[0])}" if index else ""
        print(f"{method:16}{mean_and_interval(accuracy[index])}{paired}")


if __name__ == "__main__":
    main()
