import os
import random

CHANCE = random.Random(os.environ.get("ONWARD_SEED"))


def make(count):
    return [
        {
            "id": CHANCE.randrange(20 * count),
            "customer": f"c{CHANCE.randrange(count // 25 + 2)}",
            "region": f"r{CHANCE.randrange(8)}",
            "product": f"p{CHANCE.randrange(50)}",
            "day": CHANCE.randrange(180),
            "quantity": CHANCE.randint(1, 5),
            "cents": 100 * CHANCE.randint(1, 40),
        }
        for _ in range(count)
    ]
