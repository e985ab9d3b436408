"""The asv suite. asv runs the working tree's copy of it against each commit's build of the library."""
