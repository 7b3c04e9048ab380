"""Tables, plots and diffs, drawn from stored runs. Imports no torch."""
