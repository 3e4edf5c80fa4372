"""Turns results into something to read: terminal, JSON, JUnit, HTML, CSV."""
