"""Places 26 circles in the unit square, and prints x, y and the radius of each as JSON."""

import json


def pack():
    """A grid of five by five, and a small circle in one of its gaps."""
    radius = 0.099
    circles = [(0.1 + 0.2 * column, 0.1 + 0.2 * row, radius) for row in range(5) for column in range(5)]
    return [*circles, (0.2, 0.2, 0.02)]


if __name__ == "__main__":
    print(json.dumps(pack()))
