"""Results for people: the ranked table, figures and downloads."""

from fastapi import APIRouter

from ftml_api.reports import exports, figures, ranking

router = APIRouter(prefix="/v1/experiments/{experiment_id}", tags=["reports"])
for module in (ranking, figures, exports):
    router.include_router(module.router)
