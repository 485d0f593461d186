"""What both engines share: checking a spec, running it, and reporting its progress."""
