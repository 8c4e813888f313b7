"""The contextual policy's models of visitors' histories. The entry point is `model.HistoryModel`."""
