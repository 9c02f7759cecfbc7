"""`dnm compare`: the plain map against each deep one, on a labelled table."""
