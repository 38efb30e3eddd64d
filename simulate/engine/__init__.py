"""The round as a function from state to state, and what plays it for one run or a batch of runs."""
