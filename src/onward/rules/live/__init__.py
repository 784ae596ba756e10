"""What happens on the call path: arbitration, recording, and the trust that follows from outcomes."""
