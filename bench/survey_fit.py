"""The default `fit` against a linear `likelihood` model, by the true labels of the certificate's rows.

    python bench/survey_fit.py nhanes.csv --sensitive depressed [--L 1] [--seeds 10]

Each seed runs `conceal --key` and then `fit` twice on that sheet.
"""

import argparse
import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cllbench import cli, load_model
from cllbench.training.fitting import held_out
from cllbench.training.metrics import calibration_error


def run(*words: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        status = cli.main(list(map(str, words)))
    if status:
        raise SystemExit(said.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description="The default fit's error and calibration.")
    parser.add_argument("data")
    parser.add_argument("--sensitive", required=True)
    parser.add_argument("--L", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print("| seed | error | calibration error | linear: error | calibration error |\n|" + "--:|" * 5)
    with TemporaryDirectory() as folder:
        sheet, key, saved = (Path(folder, name) for name in ("sheet.csv", "key.csv", "model.npz"))
        for seed in range(arguments.seeds):
            common, cells = ["--sensitive", arguments.sensitive, "--seed", seed], [seed]
            run("conceal", arguments.data, *common, "--L", arguments.L, "--out", sheet, "--key", key)
            truth = pd.read_csv(key, dtype=str).label.to_numpy()
            unseen = held_out(len(truth), 0.2, seed, "certificate")[1]
            for flags in ([], ["--model", "linear", "--method", "likelihood"]):
                run("fit", sheet, *common, *flags, "--out", saved)
                model, rows = load_model(saved), pd.read_csv(sheet, dtype=str).iloc[unseen]
                right = model.predict(rows) == truth[unseen]
                calibration = calibration_error(model.predict_proba(rows).max(1), right)
                cells += [f"{1 - np.mean(right):.1%}", f"{calibration:.3f}"]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
