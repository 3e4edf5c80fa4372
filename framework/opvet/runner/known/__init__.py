"""Known failures: those that a backend's owner expects, each with a reason."""
