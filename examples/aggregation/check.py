import copy

import aggregate
import orders
import reference

for count in (0, 1, 2, 7, 30, 30, 400, 1500):
    data = orders.make(count)
    given = copy.deepcopy(data)
    assert aggregate.report(given) == reference.report(data), f"wrong for {count} orders"
    assert given == data, "the orders were changed"
print("The reports agree.")
