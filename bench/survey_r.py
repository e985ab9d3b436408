"""Shares, differences, odds ratios and joint tests, from `Survey` and from R's package survey.

    python bench/survey_r.py nhanes.csv nhanes-sampling.csv

It needs Rscript with that package. The second table has the columns weight, stratum and cluster, row for row.
At L = 2, R gets the label vectors. At L = K it gets the true labels, and `Survey` the answers.
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from survey_fit import run

from cllbench import Survey

SENSITIVE, FORMULA = "depressed", "Gender * Age + Poverty + Race1"
COLUMNS = ["Gender", "Age", "Poverty", "Race1"]

# Label vectors lie outside [0, 1], so the family must not check them. Its equations stay the logistic ones.
R = f"""
suppressMessages(library(survey))
rows <- read.csv(commandArgs(TRUE)[1])
design <- svydesign(~cluster, strata = ~stratum, weights = ~weight, nest = TRUE, data = rows)
family <- quasibinomial()
family$initialize <- expression(mustart <- rep(weighted.mean(y, weights), nobs))
family$dev.resids <- function(y, mu, wt) -2 * wt * (y * log(mu) + (1 - y) * log(1 - mu))
share <- svymean(~t, design)
gap <- svyttest(t ~ Gender, design)
fit <- svyglm(t ~ {FORMULA}, design, family = family, control = glm.control(epsilon = 1e-14, maxit = 100))
say <- function(name, values) cat(name, sprintf("%.15g", values), "\\n", sep = "\\t")
say("share and its interval", c(coef(share), confint(share, df = degf(design))))
say("difference, its interval and p-value", c(gap$estimate, gap$conf.int, gap$p.value))
say("odds ratios and their intervals", exp(cbind(coef(fit), confint(fit))[-1, ]))
say("standard errors and p-values", coef(summary(fit))[-1, c(2, 4)])
say("joint p-value", regTermTest(fit, ~Race1)$p)
"""


def ours(survey: Survey) -> dict[str, np.ndarray]:
    odds = survey.regress(FORMULA, correction=False)
    share, gap = survey.shares().iloc[-1], survey.differences("Gender").iloc[-1]
    return {
        "share and its interval": share[["share", "lower", "upper"]],
        "difference, its interval and p-value": gap[["difference", "lower", "upper", "p_value"]],
        "odds ratios and their intervals": odds[["odds_ratio", "lower", "upper"]].T,
        "standard errors and p-values": odds[["se", "p_value"]].T,
        "joint p-value": odds.query("variable == 'Race1'")["joint_p_value"][:1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="A clustered analysis, against R's survey.")
    parser.add_argument("data")
    parser.add_argument("sampling")
    arguments = parser.parse_args()
    people = pd.read_csv(arguments.data).join(pd.read_csv(arguments.sampling))
    print("| L | quantity | values | largest relative difference |\n|--:|---|--:|--:|")
    with TemporaryDirectory() as folder:
        table, sheet, rows = (Path(folder, f"{name}.csv") for name in "abc")
        people.to_csv(table, index=False)
        for L in (2, 3):
            run("conceal", table, "--sensitive", SENSITIVE, "--L", L, "--seed", 0, "--out", sheet)
            survey = Survey(sheet, SENSITIVE, weight="weight", stratum="stratum", cluster="cluster")
            if L == 2:
                survey.vectors(COLUMNS).rename(columns={f"t_{SENSITIVE}": "t"}).to_csv(rows)
            else:
                people.assign(t=(people["label"] == SENSITIVE).astype(int)).to_csv(rows)
            (script := Path(folder, "analysis.R")).write_text(R)
            printed = subprocess.run(["Rscript", script, rows], check=True, stdout=subprocess.PIPE, text=True)
            found = ours(survey)
            for name, *values in (line.strip().split("\t") for line in printed.stdout.splitlines()):
                ratios = np.asarray(found[name], float).ravel() / np.array(values, float)
                print(f"| {L} | {name} | {len(values)} | {np.abs(ratios - 1).max():.1e} |")


if __name__ == "__main__":
    main()
