"""The sinks that write a run's results, and the rules for the files that they write."""
