"""A package, so that each browser starts once and has ended before any other test runs."""
