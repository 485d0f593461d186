"""The queue: cutting experiments into batches, and leasing those to workers.

batching, planner, capacity    from a spec to batches that fit the workers
backlog, fair_share            which experiment is served next
placement, matching            which workers may take a batch
leases                         claiming a batch, and renewing and releasing its lease
reconciler                     taking back the batches whose lease has run out
broker, sqlite_transport       the messages that wake idle workers
workers, position              the workers that are alive, and what an experiment waits behind
"""
