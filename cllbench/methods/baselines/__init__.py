"""Methods written on the public interface. docs/methods.md says where each departs from its source."""

from dataclasses import replace

from cllbench.methods.baselines import partial_labels, unbiased_risks

BASELINES = [replace(m, runs_by_default=False) for m in (*unbiased_risks.METHODS, *partial_labels.METHODS)]
