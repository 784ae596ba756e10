"""The process graph: tools as operators, the state that their calls build, and the planner that works on it."""
