"""What a column of a table means: inputs, labels, or a name that a model must not see."""
