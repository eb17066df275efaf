"""The tools of the agents in this folder. They keep state in their module."""

import sys
import time

PAID = set()


def pay(order: str) -> str:
    """Pay for an order."""
    print("paying", order)
    if order == "free":
        return "nothing to pay"
    if order == "exit":
        sys.exit(3)
    if order == "crash":
        raise LookupError("no such order")
    time.sleep({"slow": 0.05, "hang": 600}.get(order, 0))
    if order in PAID:
        return "already paid"
    PAID.add(order)
    return "accepted"


async def pay_later(order: str) -> str:
    """Pay for an order."""
    return pay(order)
