"""Converts what earlier releases stored to today's formats, when it is opened. No other code knows an old format.

Format 1 is that of release 0.1.0, and format 2 that of 0.2.0. Each conversion goes up one format.
"""
