"""Reads a packing, and prints the sum of its radii. The arithmetic is exact, so there is no tolerance to exploit."""

import json
import sys
from fractions import Fraction
from itertools import combinations

circles = [[Fraction(float(number)) for number in circle] for circle in json.load(sys.stdin)]
if len(circles) != 26:
    sys.exit(f"Error: there are {len(circles)} circles, and not 26")
for number, (x, y, radius) in enumerate(circles):
    if not 0 < radius <= min(x, y, 1 - x, 1 - y):
        sys.exit(f"Error: circle {number} has no size, or leaves the square")
for (first, (x, y, radius)), (second, (u, v, other)) in combinations(enumerate(circles), 2):
    if (x - u) ** 2 + (y - v) ** 2 < (radius + other) ** 2:
        sys.exit(f"Error: circles {first} and {second} overlap")
print(f"METRIC radii={float(sum(radius for _, _, radius in circles))}")
