"""The HTTP API and the dashboard, as a FastAPI application over `ftml.service`.

A request passes `access`, which learns who is asking, and `rules`, which checks that they may. It
then reaches one of `routes/` or `reports/`. Those whose cost grows with the data run in other
processes, through `offload/`. Errors leave through `problems`. `server` runs it all with uvicorn.
"""
