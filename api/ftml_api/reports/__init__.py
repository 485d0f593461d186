"""Results for people: the ranked table, figures and downloads."""

from fastapi import APIRouter

from ftml_api.reports import exports, figures, tables

router = APIRouter(prefix="/v1/experiments/{experiment_id}", tags=["reports"])
for module in (tables, figures, exports):
    router.include_router(module.router)
