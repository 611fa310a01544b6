"""The hardware suite. docs/hardware.md describes it."""
