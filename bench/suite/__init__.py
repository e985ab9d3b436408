"""The asv suite. asv runs the working tree's copy against each commit, so it uses only public names.

A case skips on a release that lacks a name it needs: its `setup` raises `NotImplementedError`, as
`skip_without` does. A renamed case needs an entry in `_SUCCESSORS`, in bench/compare.py. asv installs the
library without its dependencies, so asv.conf.json lists them.

The cases `Stack` and `Seeds` track the `seconds` in a grid's results, which leave out the report. pytest
times only the other cases.
"""
