"""What a response reveals, against Bayes' rule on every outcome."""

import numpy as np
import pytest

from cllbench import Design
from tests.core.designs import K, every_design, outcomes


@every_design
def test_what_a_response_reveals(stated):
    labels, of_set, given_set = outcomes(stated)
    design, shares = labels.design, np.array([0.1, 0.15, 0.25, 0.3, 0.2])
    joint = given_set * shares
    assert design.worst_posterior(shares) == pytest.approx(np.max(joint[:, K] / joint.sum(1)))
    none = of_set[labels.answers == K] @ given_set[labels.answers == K]
    assert design.sensitive_given_none(0.2) == pytest.approx(none[K] / none.sum())


def test_the_careless_rate_of_equal_privacy():
    shares, known = np.array([0.1, 0.15, 0.25, 0.3, 0.2]), Design(K, K, careless=0.5)
    posterior = Design(K, 2).worst_posterior(shares)
    rate = known.careless_rate_for(posterior, known.worst_posterior(shares))
    assert Design(K, K, careless=rate).worst_posterior(shares) == pytest.approx(posterior)


@every_design
def test_forced_responses_reveal_as_much_as_the_design(stated):
    design, shares = Design(K, **stated), np.array([0.1, 0.15, 0.25, 0.3, 0.2])
    any_class, yes_or_no = design.forced_responses(shares)
    found = any_class.worst_posterior(shares), yes_or_no.worst_posterior(np.array([0.8, 0.2]))
    assert found == pytest.approx((design.worst_posterior(shares),) * 2)
