"""A click log as typed arrays, which is all that identification and the reward model see of it."""
