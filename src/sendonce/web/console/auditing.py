"""The audit trail."""

from fastapi import APIRouter, Response

from sendonce.ledger.asking import Paging
from sendonce.ledger.support import audit
from sendonce.web.console.visits import Admin

router = APIRouter()


@router.get("/admin/audit")
async def trail(visit: Admin) -> Response:
    found = await audit.search(visit.ledger, visit.given.get("target"), visit.read(Paging))
    return visit.page("audit.html", found=found)
