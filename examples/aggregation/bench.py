import time

import aggregate
import orders

data = orders.make(10_000)
started = time.perf_counter()
aggregate.report(data)
print(f"METRIC seconds={time.perf_counter() - started:.6f}")
