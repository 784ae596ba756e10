"""Rules as data: what they can say, what that means for a call, and how it reads in words."""
