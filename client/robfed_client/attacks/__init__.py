"""Attacks and faults. An attacker wraps honest sites and changes what they would send."""
