"""A worker, which computes one batch at a time.

It is two processes. The parent talks to the database and the broker: `slot` claims batches and
sends heartbeats, and an `attempt` renews one batch's lease and stores its results. The `child`
runs the engines, so that a crash or a hang there costs no more than that attempt. The parent holds
it through `child_process`, and `protocol` has the messages between them.
"""
