"""A weighted, stratified and clustered share and its interval, from `cllbench shares` and from samplics.

    pip install samplics
    python bench/survey_samplics.py nhanes.csv nhanes-sampling.csv --sensitive depressed

The second table has the columns weight, stratum and cluster, row for row. samplics gets the label vectors.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from samplics.estimation import TaylorEstimator
from samplics.utils.types import PopParam
from survey_fit import run


def main() -> None:
    parser = argparse.ArgumentParser(description="One clustered estimate, against samplics.")
    parser.add_argument("data")
    parser.add_argument("sampling")
    parser.add_argument("--sensitive", required=True)
    arguments = parser.parse_args()
    sensitive = ["--sensitive", arguments.sensitive]
    with TemporaryDirectory() as folder:
        table, sheet, out, vectors = (Path(folder, f"{name}.csv") for name in "abcd")
        pd.read_csv(arguments.data).join(pd.read_csv(arguments.sampling)).to_csv(table, index=False)
        run("conceal", table, *sensitive, "--L", 2, "--seed", 0, "--out", sheet)
        sampling = "--weight", "weight", "--stratum", "stratum", "--cluster", "cluster"
        run("shares", sheet, *sensitive, *sampling, "--out", out, "--vectors", vectors)
        ours, rows = pd.read_csv(out).iloc[-1], pd.read_csv(vectors)
    theirs = TaylorEstimator(PopParam.mean)
    theirs.estimate(rows[f"t_{arguments.sensitive}"], rows.weight, stratum=rows.stratum, psu=rows.cluster)
    print(f"cllbench  {ours.share:.8f}  {ours.lower:.8f} to {ours.upper:.8f}")
    print(f"samplics  {theirs.point_est:.8f}  {theirs.lower_ci:.8f} to {theirs.upper_ci:.8f}")


if __name__ == "__main__":
    main()
