"""A frozen copy of aggregate.py, for the check."""


def distinct(orders, field):
    values = []
    for order in orders:
        if order[field] not in values:
            values.append(order[field])
    return sorted(values)


def revenue_by(orders, field):
    totals = {}
    for value in distinct(orders, field):
        total = 0
        for order in orders:
            if order[field] == value:
                total = total + order["quantity"] * order["cents"]
        totals[value] = total
    return totals


def median_order_by_region(orders):
    medians = {}
    for region in distinct(orders, "region"):
        amounts = []
        for order in orders:
            if order["region"] == region:
                amount = order["quantity"] * order["cents"]
                position = 0
                while position < len(amounts) and amounts[position] < amount:
                    position = position + 1
                amounts.insert(position, amount)
        medians[region] = amounts[len(amounts) // 2]
    return medians


def top_customers(orders, count):
    """The largest first. Of two that are equal, the one whose name sorts first."""
    totals = revenue_by(orders, "customer")
    chosen = []
    while len(chosen) < count and len(chosen) < len(totals):
        best = None
        for customer in sorted(totals):
            if customer not in chosen and (best is None or totals[customer] > totals[best]):
                best = customer
        chosen.append(best)
    return [(customer, totals[customer]) for customer in chosen]


def weekly_units(orders):
    """For each day with orders, the units of that day and the six before it."""
    units = {}
    for day in distinct(orders, "day"):
        total = 0
        for order in orders:
            if order["day"] <= day and order["day"] > day - 7:
                total = total + order["quantity"]
        units[day] = total
    return units


def repeat_buyers(orders):
    """For each product, how many customers ordered it more than once."""
    counts = {}
    for product in distinct(orders, "product"):
        buyers = []
        for order in orders:
            if order["product"] == product:
                buyers.append(order["customer"])
        repeating = []
        for buyer in buyers:
            if buyers.count(buyer) > 1 and buyer not in repeating:
                repeating.append(buyer)
        counts[product] = len(repeating)
    return counts


def duplicate_ids(orders):
    seen = []
    duplicates = []
    for order in orders:
        if order["id"] in seen and order["id"] not in duplicates:
            duplicates.append(order["id"])
        seen.append(order["id"])
    return sorted(duplicates)


def report(orders):
    return {
        "regions": revenue_by(orders, "region"),
        "products": revenue_by(orders, "product"),
        "medians": median_order_by_region(orders),
        "top": top_customers(orders, 10),
        "weekly": weekly_units(orders),
        "repeat": repeat_buyers(orders),
        "duplicates": duplicate_ids(orders),
    }
