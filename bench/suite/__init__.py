"""The asv suite. asv runs the working tree's copy against each commit, so it uses only public names."""
