"""What rules are learned from and tested on: recorded calls, their error texts, replay and logic."""
