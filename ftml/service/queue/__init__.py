"""The queue: cutting experiments into batches, and leasing those to workers."""
