"""What the contextual policy learns from visitors' histories. `model.HistoryModel` is the way in."""
