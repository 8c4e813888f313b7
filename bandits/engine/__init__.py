"""Runs compiled policies over a catalogue of items, with the same code for serving and for simulation."""
