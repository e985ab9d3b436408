"""`cllbench bounds`: bounds on the misclassification rate of trained nets, beside their test error."""
