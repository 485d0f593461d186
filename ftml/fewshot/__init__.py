"""Few-shot classification with deep networks. `ftml.fewshot.library` is the way in from Python."""
