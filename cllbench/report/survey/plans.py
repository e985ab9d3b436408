"""A plan, in words that an ethics board can read."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cllbench.report.survey.words import (
    MAIN_ASSUMPTION,
    Blocks,
    as_given,
    assuming,
    count,
    factor,
    percent,
    table,
)

if TYPE_CHECKING:
    from cllbench.survey.planning import Plan


def plan_blocks(plan: "Plan", assurance: float) -> Blocks:
    options, shares, frame = plan
    K, shown = len(shares) - 1, {"labels\nshown": frame["L"]}
    invited = {"people\nto invite": map(count, frame["invitations"])} if options.response_rate < 1 else {}
    sizes = {
        "will name\na label": map(percent, frame["answered"]),
        "answers to measure\nthe sensitive share": map(count, frame["rows_for_share"]),
        **invited,
    }
    points = f"{100 * options.precision:.10g} percentage point{'' if options.precision == 0.01 else 's'}"
    needs = [
        f"With that many answers, the {as_given(1 - options.delta)} interval reaches at most {points} to "
        f"either side of its estimate. That holds in {assurance:.0%} of surveys or more."
    ]
    if options.design_effect != 1:
        needs.append(f"The numbers allow for a design effect of {options.design_effect:g}.")
    needs.append(
        f"They count answers, and {as_given(options.response_rate)} of those invited are taken to answer."
        if invited
        else "They count answers, so invite more people (--response-rate)."
    )
    for_a_model = {
        "answers to train it,\nat the least": map(count, frame["rows_to_learn"]),
        "answers to\ntest it": map(count, frame["rows_to_certify"]),
        "the same, if the shown\nlabels are not kept": map(count, frame["rows_to_certify_without_shown"]),
        "answers to set\nits threshold": map(count, frame["rows_for_recall"]),
    }
    chances = {
        "before\nanswering": [percent(shares[-1])] * len(frame),
        "after none,\non average": map(percent, frame["sensitive_given_none"]),
        "after none,\nat worst": map(percent, frame["worst_posterior"]),
    }
    worst = "This is if nothing else is known about them. The worst case is none to the commonest labels."
    if K > 1 and np.ptp(shares[:-1]) == 0:
        worst += (
            " The other classes are taken as equally common, which flatters the worst case: give --shares."
        )
    rates = options.evasive, options.careless, 0.0
    note = "The limits and the audit are for people who answer truly. At L = K, the larger rate is a coin's."
    return [
        f'Each person is shown some of {K} harmless labels, drawn at random, and "none". They pick their own '
        "label if it is shown, and otherwise none. The sensitive class is never shown.",
        f"This plan is for a sensitive share of {100 * shares[-1]:.4g}%{assuming(rates)}.",
        MAIN_ASSUMPTION,
        table("sizes", "How many answers are needed:", shown | sizes),
        " ".join(needs),
        table("model", "If you also want a model that finds the sensitive class:", shown | for_a_model),
        "The answers to train it are a rule of thumb, for a class that the features set apart. One that "
        "overlaps with the others, as depression may, can need ten times as many. The answers to test it "
        f"are further ones, and give its error rate to within {points}. That is for a model that errs on at "
        f"most {as_given(options.error)} (--error), and for true answers.",
        "The last column estimates the held-out answers that set a threshold, so that its recall is "
        f"{as_given(options.recall)} (--recall) to within {points}. `fit` holds out only a part of the "
        "answers (--holdout). Far fewer are needed if the shown labels are kept and the features predict the "
        "class well.",
        *_cost_blocks(plan),
        table("chances", "A person's chance of being in the sensitive class:", shown | chances),
        worst,
        *_guarantee_blocks(frame, K),
        *_audit_blocks(frame),
        *([note] if any(rates) else []),
        *_forced_response_blocks(frame),
    ]


def _cost_blocks(plan: "Plan") -> Blocks:
    options, shares, frame = plan
    if options.cost is None:
        return []
    columns = {
        "labels\nshown": frame["L"],
        "answers to keep\nwithin that cost": map(count, frame["rows_for_cost"]),
    }
    caption = f"For a linear model of the table's features, at a cost of concealment of {options.cost:g}:"
    return [
        table("cost", caption, columns),
        "The cost is how much worse the model fits its own rows' true classes than it would with those "
        f"classes in hand. It is in units of the square risk, and adds {options.cost * len(shares) / 4:.3g} "
        f"to the Brier score. At that many answers, a {as_given(1 - options.delta)} bound on the cost falls "
        "to that value, whatever the classes are. The numbers are estimates, since they take the "
        "respondents' features to be like the table's. They are for the method cl, and other methods often "
        "need fewer answers. They leave out the answers that the model would need even with true classes.",
    ]


def _guarantee_blocks(frame: pd.DataFrame, K: int) -> Blocks:
    limits = {
        "labels\nshown": frame["L"],
        "from the\nanswer alone": map(factor, frame["odds_limit"]),
        "with the\nshown labels": map(factor, frame["odds_limit_with_shown"]),
        "own coin:\nsay none": (percent(chance) if chance else "" for chance in frame["own_coin"]),
    }
    return [
        table(
            "limits",
            "How many times one answer can raise anyone's odds of being in the sensitive class:",
            limits,
        ),
        "The first limit holds whatever else is known about a person, if they answer once and nobody can "
        "find out which labels they saw. A named label still discloses that harmless class.",
        "Whoever sees the shown labels, as a survey platform does, is in the second case. There, none to "
        "the one label that fits a person can give them away.",
        f"To avoid that, show all {K} labels, and have each respondent's own coin or die force none with "
        "the last column's chance. That keeps the first limit, and with true answers the share needs as "
        "many answers. Give --evasive that chance, or 1 − (1 − chance)(1 − e) if a share e also evade.",
    ]


def _audit_blocks(frame: pd.DataFrame) -> Blocks:
    if "exposed_before" not in frame:
        return []
    rows = [
        (plan["L"], seen, *(plan[f"leak_{name}{ending}"] for name in ("advantage", "odds", "exposed")))
        for plan in frame.to_dict("records")
        for ending, seen in (("", "answer alone"), ("_with_shown", "shown labels too"))
    ]
    sizes, seen, advantages, odds, exposed = zip(*rows, strict=True)
    columns = {
        "labels\nshown": sizes,
        "it sees the": seen,
        "advantage,\npoints": (f"{100 * advantage:.2f}" for advantage in advantages),
        "rise in\nthe odds": map(factor, odds),
        "exposed": map(percent, exposed),
    }
    caption = "The audit: what a model of the trial table's features would learn from one response."
    return [
        table("audit", caption, columns, keys=2),
        "The advantage is how much more often it guesses rightly whether someone is in the sensitive "
        "class. At least one sensitive person in twenty has their odds multiplied by the rise, or by more. "
        "Exposed are the sensitive people whom it would give a chance of over 90%. The features alone "
        f"expose {percent(frame['exposed_before'].iloc[0])} of them. These are estimates, and a better "
        "model may learn more.",
    ]


def _forced_response_blocks(frame: pd.DataFrame) -> Blocks:
    columns = {
        "labels\nshown": frame["L"],
        "answers\nneeded here": map(count, frame["rows_for_share"]),
        "a random class:\nhow often": map(percent, frame["forced_class"]),
        "a random class:\nanswers needed": map(count, frame["forced_class_rows"]),
        "a yes:\nhow often": map(percent, frame["forced_yes"]),
        "a yes:\nanswers needed": map(count, frame["forced_yes_rows"]),
    }
    return [
        table("forced_response", "Other ways to ask, in which a secret coin forces some answers:", columns),
        "The first way asks for a person's class, and the coin forces a random one. The second asks only "
        "whether they are in the sensitive class, and the coin forces a yes. Each has the same worst case "
        "as the row's design, and assumes that everyone obeys the coin.",
    ]
