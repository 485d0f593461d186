"""Data sets: reading what users upload, and turning it into tasks. No torch here."""
