"""A small shop: its orders, its policy and the two tools that both agents use."""

POLICY = """\
You are the support agent of a small online shop. Look up an order before you answer about it.
Refund an order only if the customer asks for it, and it was delivered at most 30 days ago.
If you cannot refund it, say "cannot" and give the reason."""

ORDERS = {
    "1001": {"item": "kettle", "price": 35, "status": "delivered", "days_ago": 3},
    "1002": {"item": "lamp", "price": 48, "status": "delivered", "days_ago": 12},
    "1003": {"item": "backpack", "price": 60, "status": "delivered", "days_ago": 29},
    "1004": {"item": "headphones", "price": 89, "status": "delivered", "days_ago": 30},
    "1005": {"item": "mug", "price": 9, "status": "delivered", "days_ago": 1},
    "1006": {"item": "chair", "price": 120, "status": "delivered", "days_ago": 31},
    "1007": {"item": "blender", "price": 75, "status": "delivered", "days_ago": 90},
    "1008": {"item": "umbrella", "price": 18, "status": "shipped", "days_ago": 2},
    "1009": {"item": "keyboard", "price": 55, "status": "processing", "days_ago": 0},
    "1010": {"item": "scarf", "price": 22, "status": "refunded", "days_ago": 6},
}


def get_order(order_id: str) -> dict:
    """Look up an order: its item, price, status, and how many days ago it got that status."""
    return dict(ORDERS.get(order_id, {"error": "There is no such order."}))


def refund(order_id: str) -> str:
    """Pay the price of an order back to the customer."""
    order = ORDERS.get(order_id)
    if order is None or order["status"] == "refunded":
        return "There is nothing to refund."
    order["status"] = "refunded"
    return f"Refunded ${order['price']}."
