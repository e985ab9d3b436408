"""A real survey, in which nobody has the true labels: plan it, collect answers, train and certify."""
