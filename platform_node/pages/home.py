"""The start: what waits for this person, and the way to a patient."""

from starlette.responses import Response

from kinhash_server.interface.actors import Role
from kinhash_server.web.routes import Pages
from platform_node.pages.backend import NodeVisit, actor

pages = Pages()


@pages.get("/")
async def home(visit: NodeVisit) -> Response:
    service, who = visit.backend.service, actor(visit)
    referrals = await service.referrals(who)
    return visit.render(
        "home",
        studies=await service.catalogue(who),
        status=await service.status(who) if who.may(Role.STEWARD) else None,
        inbox=[each for each in referrals if (each.direction, each.state) == ("received", "waiting")],
        sent=[each for each in referrals if (each.direction, each.sent_by) == ("sent", who.name)],
    )
