"""Looking at a lock, and waiting for a change in it, without joining its queue."""

from .._protocol.info import Info, Leader, info_of
from .._protocol.terms import Argument, fields
from .call import Call


async def info(call: Call) -> Info | None:
    count = 100
    while reply := fields(await call.send(("LOCK.INFO", *call.keys, "COUNT", count))):
        if (most := max(reply[b"holds"], reply[b"waiters"])) <= count:
            return info_of(reply)
        count = most * 2
    return None


async def leader(call: Call, after: int) -> Leader | None:
    while True:
        found = await info(call)
        for holder in found.holders if found else ():
            if holder.fence > after and holder.state != "minhold":
                return Leader(holder.meta, holder.fence)
        if call.left() <= 0:
            return None
        await _await(call, "AFTER", after)


async def wait_free(call: Call) -> bool:
    found = await info(call)
    if not found or not found.holders:
        # This sees out a grace, in which a hold that a failover has lost may still be running.
        return await _await(call)
    for holder in found.holders:
        if not await _await(call, "ENDED", holder.fence):
            return False
    return True


async def _await(call: Call, *condition: Argument) -> bool:
    may_try = True
    while not await call.send(lambda wait_ms: ("LOCK.AWAIT", *call.keys, wait_ms, *condition), may_try):
        if call.left() <= 0:
            return False
        may_try = False
    return True
